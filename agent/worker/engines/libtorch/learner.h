#pragma once

#include <functional>
#include <memory>

#include "agent/worker/engine.h"
#include "agent/worker/engines/libtorch/network.h"
#include "agent/worker/engines/libtorch/optimizer.h"
#include "agent/worker/engines/libtorch/ranks.h"

namespace trainbench::worker::libtorch {

// One network of a model with all that trains it: optimizer, loss scale and gradient exchange.
class Learner {
 public:
  // Returns the summed loss of some rows of the batch. Its backward pass will start with `seed`.
  using Forward = std::function<Tensor(Share rows, const Tensor& seed)>;

  // `ranks` is null if there are no others.
  Learner(const Job& job, size_t index, const LayerOptions& options, Device& device, Ranks* ranks);

  // A GAN's discriminator yields logits, from which its loss is computed more exactly.
  const Network& Net() const { return network_; }

  // Restores the initial weights, in place.
  void Reset();
  // Gives every rank the batch-norm statistics of rank 0, as DistributedDataParallel does before
  // each forward pass.
  void ShareStatistics();
  // Steps down the gradient of all micro-batches' losses times `factor`, a scalar on the device. No
  // other network gets a gradient. Returns the loss, detached.
  Tensor Descend(const std::vector<Share>& parts, const Forward& forward, const Tensor& factor,
                 Exchange exchange);
  // Applies the gradients that the weights have, unless `overflow` is defined and holds 1. Pruned
  // weights get no gradient, so every optimizer leaves them at zero.
  void Update(const Tensor& overflow);

  // While it is set, it is called at the end of each phase of Descend().
  PhaseMark mark;

 private:
  const Job& job_;
  size_t index_;
  Network network_;
  Ranks* ranks_;
  std::unique_ptr<Optimizer> optimizer_;
  std::unique_ptr<Averager> averager_;
  Tensors masks_;    // A parameter's mask is undefined unless it is pruned.
  Tensors ballast_;  // In a trial, it stands for the averager's buckets.
  // Only fp16 scales its loss, with these three.
  Tensor scale_;
  Tensor good_steps_;
  Tensor overflow_;
};

}  // namespace trainbench::worker::libtorch
