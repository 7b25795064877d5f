#include "agent/worker/engines/libtorch/learner.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/_amp_foreach_non_finite_check_and_unscale.h>
#include <ATen/ops/_amp_update_scale.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>

#include "agent/worker/operators.h"

namespace trainbench::worker::libtorch {
namespace {

// These are the defaults of PyTorch's GradScaler.
constexpr double kFirstScale = 65536, kGrowthFactor = 2, kBackoff = 0.5;
constexpr int64_t kGrowthSteps = 2000;

model::Network AsComputed(const model::Model& model, size_t index) {
  model::Network network = model.networks[index];
  if (model.objective != model::Objective::kAdversarial || index == 0) return network;
  if (!Applies(network.operators.back(), model::Function::kSigmoid)) {
    throw Failure(Reason::kUnsupported, "the discriminator does not end in a sigmoid", "add one");
  }
  network.operators.back().operation = model::Reshape{};
  return network;
}

}  // namespace

Learner::Learner(const Job& job, size_t index, const LayerOptions& options, Device& device,
                 Ranks* ranks)
    : job_(job),
      index_(index),
      network_(AsComputed(job.model, index), options, device, job.spec.recompute),
      ranks_(ranks) {
  if (!job.spec.Trains()) return;
  const Tensors& weights = network_.Weights();
  optimizer_ = MakeOptimizer(job.model.optimizer, weights, job.spec, device);
  for (size_t i = 0; i < weights.size(); ++i) {
    const bool pruned = job.model.networks[index].parameters[i].sparsity > 0;
    masks_.push_back(pruned ? at::empty_like(weights[i]) : Tensor());
  }
  if (ranks) averager_ = ranks->Average(weights);
  if (job.trial && job.spec.world > 1) {
    for (const Tensor& weight : weights) ballast_.push_back(at::empty_like(weight));
  }
  if (options.low_type == at::kHalf) {
    scale_ = at::empty({}, options.weights.dtype(at::kFloat));
    overflow_ = at::empty_like(scale_);
    good_steps_ = at::empty_like(scale_, at::kInt);
  }
}

// Drawing the weights again costs less than the memory of a copy.
void Learner::Reset() {
  const at::NoGradGuard no_grad;
  for (size_t i = 0; i < network_.Weights().size(); ++i) {
    LoadInitialValues(job_, index_, i, network_.Weights()[i]);
    if (optimizer_ && masks_[i].defined()) masks_[i].copy_(network_.Weights()[i].ne(0));
  }
  network_.ResetStatistics();
  if (optimizer_) optimizer_->Reset();
  if (scale_.defined()) {
    scale_.fill_(kFirstScale);
    good_steps_.zero_();
  }
}

void Learner::Update(const Tensor& overflow) {
  for (size_t i = 0; i < masks_.size(); ++i) {
    if (masks_[i].defined()) network_.Weights()[i].grad().mul_(masks_[i]);
  }
  optimizer_->Step(overflow);
}

void Learner::ShareStatistics() {
  if (ranks_ && network_.Statistics().numel() > 0)
    ranks_->BroadcastFromFirst(network_.Statistics());
}

Tensor Learner::Descend(const std::vector<Share>& parts, const Forward& forward,
                        const Tensor& factor, Exchange exchange) {
  const Tensors& weights = network_.Weights();
  for (const Tensor& weight : weights) weight.mutable_grad().reset();
  if (exchange == Exchange::kOn) {
    averager_->BeforeForward();
    ShareStatistics();
  }
  const Tensor seed = scale_.defined() ? factor.mul(scale_) : factor;
  Tensor sum;
  for (const Share& part : parts) {
    const Tensor loss = forward(part, seed);
    sum = sum.defined() ? sum.add(loss.detach()) : loss.detach();
    if (mark) mark(StepPhase::kForward);
    if (exchange == Exchange::kOn && &part == &parts.back()) averager_->BeforeBackward();
    loss.backward(seed, /*retain_graph=*/false, /*create_graph=*/false, weights);
    if (mark) mark(StepPhase::kBackward);
  }
  if (scale_.defined()) {
    at::_amp_foreach_non_finite_check_and_unscale_(GradientsOf(weights), overflow_.zero_(),
                                                   scale_.reciprocal());
  }
  Update(overflow_);
  if (scale_.defined()) {
    at::_amp_update_scale_(scale_, good_steps_, overflow_, kGrowthFactor, kBackoff, kGrowthSteps);
  }
  if (mark) mark(StepPhase::kUpdate);
  return sum;
}

}  // namespace trainbench::worker::libtorch
