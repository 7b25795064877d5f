#pragma once

#include <functional>
#include <memory>

#include "agent/worker/engine.h"
#include "agent/worker/engines/libtorch/network.h"
#include "agent/worker/engines/libtorch/optimizer.h"
#include "agent/worker/engines/libtorch/ranks.h"
#include "agent/worker/engines/libtorch/records.h"

namespace trainbench::worker::libtorch {

// One network of a model with all that trains it: optimizer, loss scale and gradient exchange.
class Learner {
 public:
  // `ranks` is null if there are no others.
  Learner(const Job& job, size_t index, const LayerOptions& options, Ranks* ranks);

  // A GAN's discriminator yields logits, from which its loss is computed more exactly.
  const Network& Net() const { return network_; }
  const std::vector<model::Parameter>& Parameters() const { return description_.parameters; }

  // Back to the initial weights, in place.
  void Reset();
  // Gives every rank the batch-norm statistics of rank 0, as DistributedDataParallel does before
  // each forward pass.
  void ShareStatistics();
  // One update down the gradient of `forward()` times `factor`, a scalar on the device. No other
  // network gets a gradient. Returns the loss, detached.
  Tensor Descend(const std::function<Tensor()>& forward, const Tensor& factor, Exchange exchange);
  // One update on the gradients that a test gives for the step, if it gives any.
  void DescendAsGiven(int64_t step);

  // While set, it hears of the end of each phase of Descend().
  PhaseMark mark;

 private:
  // Pruned weights get no gradient, so every optimizer leaves them at zero.
  void MaskGradients() const;

  const Job& job_;
  size_t index_;
  const model::Network& description_;
  Records records_;
  Network network_;
  Ranks* ranks_;
  std::unique_ptr<Optimizer> optimizer_;
  std::unique_ptr<Averager> averager_;
  Tensors masks_;    // By parameter; undefined unless it is pruned.
  Tensors ballast_;  // In a trial, in place of the averager's buckets.
  // Dynamic loss scaling, for fp16 alone.
  Tensor scale_;
  Tensor good_steps_;
  Tensor overflow_;
};

}  // namespace trainbench::worker::libtorch
