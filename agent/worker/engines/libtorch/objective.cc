#include "agent/worker/engines/libtorch/objective.h"

#include <ATen/core/Reduction.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/binary_cross_entropy_with_logits.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/mse_loss.h>
#include <ATen/ops/ones_like.h>
#include <ATen/ops/randn.h>

#include "agent/worker/operators.h"
#include "common/model/memory.h"

namespace trainbench::worker::libtorch {
namespace {

constexpr size_t kGenerator = 0, kDiscriminator = 1;

// Returns the summed loss of judging the first `real` samples real, and the others fake.
Tensor JudgementLoss(const Tensor& logits, int64_t real) {
  const Tensor truth = at::ones_like(logits);
  if (real < logits.size(0)) truth.slice(0, real).zero_();
  return at::binary_cross_entropy_with_logits(logits, truth, {}, {}, at::Reduction::Sum);
}

// An undefined tensor stays so.
Tensor Rows(const Tensor& all, Share rows) {
  return !all.defined() || rows.count == all.size(0) ? all : all.narrow(0, rows.first, rows.count);
}

Tensor Joined(const Tensors& parts) {
  return parts.empty() ? Tensor() : parts.size() == 1 ? parts[0] : at::cat(parts);
}

}  // namespace

Objective::Objective(const Job& job, const LayerOptions& options, Device& device, Ranks* ranks)
    : job_(job),
      options_(options),
      judges_together_(options.tuned && Adversarial() && job.spec.Trains() &&
                       !Contains<model::BatchNorm>(job.model.networks[kDiscriminator])) {
  for (size_t i = 0; i < job.model.networks.size(); ++i) {
    learners_.emplace_back(job, i, options, device, ranks);
  }
  if (const model::Network& network = job.model.networks[0];
      options.tuned && model::ScoresInChunks(job.model)) {
    for (const int index : network.operators.back().parameters)
      head_.push_back(learners_[0].Net().Weights()[index]);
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
  if (!head_.empty() && job_.spec.Trains()) names.insert("logits and loss in chunks");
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

Tensor Objective::Noise(Share rows, int draw) const {
  if (step_noise_.defined()) return step_noise_[draw].narrow(0, rows.first, rows.count);
  model::Shape shape = job_.model.networks[kGenerator].operators[0].shape;
  shape.insert(shape.begin(), rows.count);
  return at::randn(shape, options_.weights);
}

Tensor Objective::Forward(size_t network, const Tensor& input, const Tensor& source,
                          bool training) const {
  // Losses are computed in the weights' precision, as autocast would have it.
  return learners_[network].Net().Forward(input, source, training).to(options_.weights.dtype());
}

Score Objective::ScoreOf(const Batch& batch, const Tensor& seed, Tensors* outputs) const {
  const bool training = seed.defined();
  if (!head_.empty()) {
    const Tensor hidden =
        learners_[0].Net().Forward(batch.inputs, batch.source, training, /*without_last=*/true);
    if (outputs) {
      const at::NoGradGuard no_grad;
      outputs->push_back(at::linear(hidden.to(options_.weights.dtype()), head_[0],
                                    head_.size() > 1 ? head_[1] : Tensor()));
    }
    return ScoreInChunks(hidden, head_, batch.labels, seed, options_, learners_[0].mark);
  }
  const Tensor output = Forward(0, batch.inputs, batch.source, training);
  if (outputs) outputs->push_back(output.detach());
  if (job_.model.objective == model::Objective::kReconstruct) {
    return {at::mse_loss(output, batch.inputs, at::Reduction::Sum)};
  }
  return {at::cross_entropy_loss(output.flatten(0, -2), batch.labels.flatten(), {},
                                 at::Reduction::Sum, kUnscored),
          output.argmax(-1)};
}

BatchResult Objective::Train(const Batch& batch, const Tensor& factor, Exchange exchange) {
  const std::vector<Share> parts = MicroBatches(batch.inputs.size(0), job_.spec.accumulate);
  if (Adversarial()) return TrainAdversaries(batch.inputs, parts, factor, exchange);
  Tensors outputs, guesses;
  const auto forward = [&](Share rows, const Tensor& seed) {
    const Batch part{Rows(batch.inputs, rows), Rows(batch.source, rows), Rows(batch.labels, rows)};
    const Score score = ScoreOf(part, seed, keeps_outputs ? &outputs : nullptr);
    if (score.guesses.defined()) guesses.push_back(score.guesses);
    return score.loss;
  };
  const Tensor loss = learners_[0].Descend(parts, forward, factor, exchange);
  return {Joined(outputs), {loss, Joined(guesses)}};
}

BatchResult Objective::TrainAdversaries(const Tensor& real, const std::vector<Share>& parts,
                                        const Tensor& factor, Exchange exchange) {
  const auto fake = [&](Share rows, int draw) {
    return Forward(kGenerator, Noise(rows, draw), {}, true);
  };
  const auto judge = [&](const Tensor& samples, int64_t real_ones) {
    return JudgementLoss(Forward(kDiscriminator, samples, {}, true), real_ones);
  };
  const auto discriminate = [&](Share rows, const Tensor& /*seed*/) {
    Tensor fakes;
    {
      const at::NoGradGuard detached;
      fakes = fake(rows, 0);
    }
    if (judges_together_) return judge(at::cat({Rows(real, rows), fakes}), rows.count);
    const Tensor real_loss = judge(Rows(real, rows), rows.count);
    return real_loss.add(judge(fakes, 0));
  };
  Tensors outputs;
  const auto deceive = [&](Share rows, const Tensor& /*seed*/) {
    const Tensor fakes = fake(rows, 1);
    if (keeps_outputs) outputs.push_back(fakes.detach());
    return judge(fakes, rows.count);
  };
  const Tensor first = learners_[kDiscriminator].Descend(parts, discriminate, factor, exchange);
  const Tensor loss = first.add(learners_[kGenerator].Descend(parts, deceive, factor, exchange));
  return {Joined(outputs), {loss}};
}

Score Objective::Test(const Batch& batch) {
  const at::NoGradGuard no_grad;
  return ScoreOf(batch, /*seed=*/{}, /*outputs=*/nullptr);
}

BatchResult Objective::Infer(const Batch& batch) {
  const at::NoGradGuard no_grad;
  const Tensor input = Adversarial() ? Noise({0, batch.inputs.size(0)}, 0) : batch.inputs;
  return {Forward(0, input, batch.source, /*training=*/false)};
}

}  // namespace trainbench::worker::libtorch
