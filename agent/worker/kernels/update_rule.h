#pragma once

#include <cmath>
#include <cstdint>

#include "common/model/model.h"

namespace trainbench::worker {

// An optimizer's constants in one step, as torch.optim computes them.
struct UpdateRule {
  // `step` counts from 1.
  UpdateRule(const model::Optimizer& settings, int64_t step)
      : algorithm(settings.algorithm),
        rate(settings.learning_rate),
        epsilon(settings.epsilon),
        mean_decay(settings.momentum),
        square_decay(settings.decay),
        square_share(1 - settings.decay) {
    if (algorithm != model::Algorithm::kAdam) return;
    rate = settings.learning_rate / (1 - std::pow(settings.beta1, step));
    kept = 1 - settings.learning_rate * settings.weight_decay;
    mean_decay = settings.beta1;
    mean_share = 1 - settings.beta1;
    square_decay = settings.beta2;
    square_share = 1 - settings.beta2;
    root_scale = 1 / std::sqrt(1 - std::pow(settings.beta2, step));
  }

  bool KeepsMeans() const { return mean_decay > 0 || algorithm == model::Algorithm::kAdam; }
  bool KeepsSquares() const { return algorithm != model::Algorithm::kSgd; }

  model::Algorithm algorithm;
  float rate;  // It includes Adam's correction of the mean.
  float epsilon;
  // The shares of the old state and of the new gradient.
  float mean_decay, mean_share = 1;
  float square_decay, square_share;
  float root_scale = 1;      // Adam's correction of the square's root.
  float kept = 1;            // The share of a weight that AdamW's decay leaves.
  float gradient_scale = 1;  // Clipping lowers it.
};

// Equally long stretches of weights and of what belongs to them.
struct UpdateArrays {
  float* weights;
  const float* gradients;
  const float* mask;  // Optional: 0 for a pruned weight, else 1.
  float* means;       // This and the next are needed only if the rule keeps them.
  float* squares;
};

using UpdateFunction = void (*)(const UpdateRule& rule, const UpdateArrays& arrays, int64_t count);

}  // namespace trainbench::worker
