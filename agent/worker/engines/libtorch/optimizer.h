#pragma once

#include <memory>

#include "agent/worker/engines/libtorch/device.h"

namespace trainbench::worker::libtorch {

class Optimizer {
 public:
  virtual ~Optimizer() = default;

  // Clips the gradients and updates the weights, unless `overflow` is defined and holds 1.
  virtual void Step(const Tensor& overflow) = 0;
  // Forgets every step. A captured Step() stays valid.
  virtual void Reset() = 0;
};

// The stock one wraps torch::optim. The tuned one does the same mathematics in few kernels, with
// all state on the device, and never waits on a GPU.
std::unique_ptr<Optimizer> MakeOptimizer(const model::Optimizer& settings, const Tensors& weights,
                                         const Spec& spec, Device& device);

Tensors GradientsOf(const Tensors& weights);

}  // namespace trainbench::worker::libtorch
