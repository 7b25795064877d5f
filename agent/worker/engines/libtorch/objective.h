#pragma once

#include <deque>

#include "agent/worker/engines/libtorch/feed.h"
#include "agent/worker/engines/libtorch/head_loss.h"
#include "agent/worker/engines/libtorch/learner.h"

namespace trainbench::worker::libtorch {

// What a model made of one batch. All of it is detached, and on the device.
struct BatchResult {
  Tensor output;  // Training has it only with Objective::keeps_outputs.
  Score score;    // Inference has none.
};

// A model's networks, and what training, testing and inference do with them.
class Objective {
 public:
  Objective(const Job& job, const LayerOptions& options, Device& device, Ranks* ranks);

  std::deque<Learner>& Learners() { return learners_; }
  Tensors Weights() const;
  void Describe(std::vector<std::string>& optimisations) const;

  // Loads the noise that a test gives for the step, if it gives any.
  void Load(int64_t step);
  // `factor` is a scalar on the device, by which the gradient of the summed loss is multiplied.
  BatchResult Train(const Batch& batch, const Tensor& factor, Exchange exchange);
  Score Test(const Batch& batch);
  BatchResult Infer(const Batch& batch);

  bool keeps_outputs = false;

 private:
  bool Adversarial() const { return job_.model.objective == model::Objective::kAdversarial; }
  Tensor Forward(size_t network, const Tensor& input, const Tensor& source, bool training) const;
  // Without a `seed` (see Learner::Forward) it tests. It appends to `outputs`, which may be null.
  Score ScoreOf(const Batch& batch, const Tensor& seed, Tensors* outputs) const;
  BatchResult TrainAdversaries(const Tensor& real, const std::vector<Share>& parts,
                               const Tensor& factor, Exchange exchange);
  // `draw` counts the draws within a step.
  Tensor Noise(Share rows, int draw) const;

  const Job& job_;
  const LayerOptions& options_;
  std::deque<Learner> learners_;
  Tensors head_;          // The last layer's parameters, if it is computed with the loss.
  bool judges_together_;  // Real and fake samples pass the discriminator as one batch.
  Tensor given_noise_;
  Tensor step_noise_;  // This step's part of the given noise, on the device.
};

// Is called when the work of a step has been queued or captured.
using StepObserver = std::function<void(int64_t step, const Batch& batch, const Tensor& output)>;

// Implements Engine::Inspect, and sets `observer` to keep the steps' tensors. The engine's
// `next_step` and the other arguments must outlive the result.
Inspector MakeInspector(Objective& objective, const Schedule& schedule, const int64_t& next_step,
                        StepObserver& observer);

}  // namespace trainbench::worker::libtorch
