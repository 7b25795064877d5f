#include "agent/worker/engines/libtorch/objective.h"

#include <ATen/autocast_mode.h>
#include <ATen/core/Reduction.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/binary_cross_entropy_with_logits.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/mse_loss.h>
#include <ATen/ops/ones_like.h>
#include <ATen/ops/randn.h>

#include "agent/worker/operators.h"

namespace trainbench::worker::libtorch {
namespace {

constexpr size_t kGenerator = 0, kDiscriminator = 1;

// Turns mixed precision on within its scope, if it gets a `type`. The `cache` of cast weights must
// be off for a graph.
class Autocast {
 public:
  Autocast(at::DeviceType device, std::optional<at::ScalarType> type, bool cache)
      : device_(device), on_(type) {
    if (!on_) return;
    at::autocast::set_autocast_dtype(device, *type);
    at::autocast::set_autocast_cache_enabled(cache);
    at::autocast::set_autocast_enabled(device, true);
  }

  ~Autocast() {
    if (!on_) return;
    at::autocast::set_autocast_enabled(device_, false);
    at::autocast::clear_cache();
  }

 private:
  at::DeviceType device_;
  bool on_;
};

// Returns the summed loss of judging the first `real` samples real, and the others fake.
Tensor JudgementLoss(const Tensor& logits, int64_t real) {
  const Tensor truth = at::ones_like(logits);
  if (real < logits.size(0)) truth.slice(0, real).zero_();
  return at::binary_cross_entropy_with_logits(logits, truth, {}, {}, at::Reduction::Sum);
}

}  // namespace

Objective::Objective(const Job& job, const LayerOptions& options, Ranks* ranks)
    : job_(job),
      options_(options),
      judges_together_(options.tuned && Adversarial() && job.spec.Trains() &&
                       !Contains<model::BatchNorm>(job.model.networks[kDiscriminator])) {
  for (size_t i = 0; i < job.model.networks.size(); ++i) {
    learners_.emplace_back(job, i, options, ranks);
  }
  if (const auto noise = job.spec.probe.Given("noise")) {
    given_noise_ = AsTensor(*noise);
    step_noise_ = given_noise_[0]
                      .narrow(1, 0, job.schedule.ShareOf(0).count)
                      .to(options.weights, false, true);
  }
}

Tensors Objective::Weights() const {
  Tensors all;
  for (const Learner& learner : learners_)
    all.insert(all.end(), learner.Net().Weights().begin(), learner.Net().Weights().end());
  return all;
}

void Objective::Describe(std::vector<std::string>& optimisations) const {
  std::set<std::string> names;
  for (const Learner& learner : learners_) {
    names.insert(learner.Net().Optimisations().begin(), learner.Net().Optimisations().end());
  }
  if (options_.tuned && job_.spec.Trains()) names.insert("fused optimiser");
  if (judges_together_) names.insert("real and fake samples judged as one batch");
  optimisations.insert(optimisations.end(), names.begin(), names.end());
}

void Objective::Load(int64_t step) {
  if (!given_noise_.defined()) return;
  const Share share = job_.schedule.ComputedShareOf(step);
  const int64_t first = share.first - job_.schedule.BatchOf(step).first;
  step_noise_.narrow(1, 0, share.count)
      .copy_(given_noise_[step % given_noise_.size(0)].narrow(1, first, share.count));
}

Tensor Objective::Noise(int64_t count, int draw) const {
  if (step_noise_.defined()) return step_noise_[draw].narrow(0, 0, count);
  model::Shape shape = job_.model.networks[kGenerator].operators[0].shape;
  shape.insert(shape.begin(), count);
  return at::randn(shape, options_.weights);
}

Tensor Objective::Forward(size_t network, const Tensor& input, const Tensor& source,
                          bool training) const {
  const Autocast autocast(input.device().type(), options_.low_type,
                          /*cache=*/!options_.tuned || options_.on_cpu);
  // Losses are computed in the weights' precision, as autocast would have it.
  return learners_[network].Net().Forward(input, source, training).to(options_.weights.dtype());
}

Tensor Objective::Loss(const Tensor& output, const Batch& batch) const {
  if (job_.model.objective == model::Objective::kReconstruct) {
    return at::mse_loss(output, batch.inputs, at::Reduction::Sum);
  }
  return at::cross_entropy_loss(output.flatten(0, -2), batch.labels.flatten(), {},
                                at::Reduction::Sum, kUnscored);
}

BatchResult Objective::Train(const Batch& batch, const Tensor& factor, Exchange exchange) {
  if (Adversarial()) return TrainAdversaries(batch.inputs, factor, exchange);
  BatchResult result;
  const auto forward = [&] {
    const Tensor output = Forward(0, batch.inputs, batch.source, /*training=*/true);
    result.output = output.detach();
    return Loss(output, batch);
  };
  result.loss = learners_[0].Descend(forward, factor, exchange);
  return result;
}

BatchResult Objective::TrainAdversaries(const Tensor& real, const Tensor& factor,
                                        Exchange exchange) {
  const int64_t count = real.size(0);
  const auto fake = [&](int draw) { return Forward(kGenerator, Noise(count, draw), {}, true); };
  const auto judge = [&](const Tensor& samples, int64_t real_ones) {
    return JudgementLoss(Forward(kDiscriminator, samples, {}, true), real_ones);
  };
  const auto discriminate = [&] {
    Tensor fakes;
    {
      const at::NoGradGuard detached;
      fakes = fake(0);
    }
    if (judges_together_) return judge(at::cat({real, fakes}), count);
    const Tensor real_loss = judge(real, count);
    return real_loss.add(judge(fakes, 0));
  };
  BatchResult result;
  const auto deceive = [&] {
    const Tensor fakes = fake(1);
    result.output = fakes.detach();
    return judge(fakes, count);
  };
  const Tensor first = learners_[kDiscriminator].Descend(discriminate, factor, exchange);
  result.loss = first.add(learners_[kGenerator].Descend(deceive, factor, exchange));
  return result;
}

BatchResult Objective::Test(const Batch& batch) {
  const Tensor output = Infer(batch).output;
  return {output, Loss(output, batch)};
}

BatchResult Objective::Infer(const Batch& batch) {
  const at::NoGradGuard no_grad;
  const Tensor input = Adversarial() ? Noise(batch.inputs.size(0), 0) : batch.inputs;
  return {Forward(0, input, batch.source, /*training=*/false)};
}

}  // namespace trainbench::worker::libtorch
