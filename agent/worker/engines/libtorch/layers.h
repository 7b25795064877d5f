#pragma once

#include <functional>

#include "agent/worker/engines/libtorch/tensors.h"
#include "common/model/model.h"

namespace trainbench::worker::libtorch {

// Computes one operator, or several fused, on a batch.
using Layer = std::function<Tensor(const Tensors& inputs, bool training)>;

struct LayerOptions {
  at::TensorOptions weights;               // Their type and device.
  std::optional<at::ScalarType> low_type;  // Of autocast.
  bool on_cpu = true;                      // See Device::IsCpu.
  bool tuned = false;
  bool dropout = true;
};

// The operator as eager ATen calls, the ones that PyTorch's module makes. `state` is its
// parameters, followed for a batch norm by its running mean and variance.
Layer MakeLayer(const model::Operator& op, const Tensors& state, const LayerOptions& options);

}  // namespace trainbench::worker::libtorch
