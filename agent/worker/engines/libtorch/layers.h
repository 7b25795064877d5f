#pragma once

#include <functional>
#include <optional>
#include <string>

#include "agent/worker/engines/libtorch/tensors.h"
#include "common/model/model.h"

namespace trainbench::worker::libtorch {

class Device;

// Computes one operator, or several fused, on a batch.
using Layer = std::function<Tensor(const Tensors& inputs, bool training)>;

struct LayerOptions {
  at::TensorOptions weights;               // The weights' type and device.
  std::optional<at::ScalarType> low_type;  // Autocast lowers to this type.
  bool on_cpu = true;                      // See Device::IsCpu.
  bool tuned = false;
  bool language_model = false;
  Device* gpu = nullptr;  // It is set if the run uses the kernels of gpu/.
};

// Computes the operator with the ATen calls that PyTorch's module makes. `state` is its
// parameters, followed for a batch norm by its running mean and variance.
Layer MakeLayer(const model::Operator& op, const Tensors& state, const LayerOptions& options);

Tensor Activate(const model::Activation& op, const Tensor& x);
// It makes the calls of transformers' LlamaRMSNorm.
Tensor NormByRms(const Tensor& x, const Tensor& weight, double epsilon);

// A quicker way to compute a chain of operators.
struct Fusion {
  Layer layer;
  int length = 1;
  std::string name;              // A run lists it among its optimisations.
  std::vector<int> more_inputs;  // It reads these after those of the first operator.
};

// Returns the tuned form of the operators from `first` on, if they have one. `state` has
// each operator's, as MakeLayer takes it.
std::optional<Fusion> Fuse(const model::Network& network, const std::vector<bool>& feeds_only_next,
                           int first, const std::vector<Tensors>& state,
                           const LayerOptions& options);

}  // namespace trainbench::worker::libtorch
