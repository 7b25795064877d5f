#include "agent/worker/engines/native/loss.h"

#include <algorithm>
#include <cmath>

namespace trainbench::worker::native {
namespace {

// Both losses write the gradient of their sum times `scale`.
void AddCrossEntropy(const float* logits, int64_t classes, int64_t label, float scale,
                     float* gradient, Tally& tally) {
  const float* const best = std::max_element(logits, logits + classes);
  float sum = 0;
  for (int64_t i = 0; i < classes; ++i) sum += gradient[i] = std::exp(logits[i] - *best);
  for (int64_t i = 0; i < classes; ++i) gradient[i] *= scale / sum;
  gradient[label] -= scale;
  tally.loss += std::log(sum) + (*best - logits[label]);
  tally.correct += best == logits + label;
}

void AddSquaredError(const float* values, const float* targets, int64_t count, float scale,
                     float* gradient, Tally& tally) {
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int64_t i = 0; i < count; ++i) {
    const float error = values[i] - targets[i];
    sum += error * error;
    gradient[i] = 2 * scale * error;
  }
  tally.loss += sum;
}

}  // namespace

Tally ScoreOutput(const Setup& setup, const Output& out, const Samples& samples,
                  std::span<const int64_t> rows) {
  Tally tally{.targets = static_cast<double>(samples.Targets(rows))};
  const float scale = 1 / tally.targets;
  const bool classifies = setup.model.objective == model::Objective::kClassify;
  std::vector<Tally> tallies(setup.pool.Size());
  const auto* labels = reinterpret_cast<const int64_t*>(samples.labels.values.get());
  setup.pool.Run([&](int thread) {
    Tally own;
    const Range part = PartOf(out.rows, thread, setup.pool.Size());
    for (int64_t row = part.first; row < part.end; ++row) {
      const int64_t at = row * out.pitch;
      if (classifies) {
        AddCrossEntropy(out.values + at, out.width, labels[rows[row]], scale, out.gradient + at,
                        own);
      } else {
        AddSquaredError(out.values + at, out.targets + at, out.width, scale, out.gradient + at,
                        own);
      }
      std::fill(out.gradient + at + out.width, out.gradient + at + out.pitch, 0.0F);
    }
    tallies[thread] = own;
  });
  for (const Tally& own : tallies) tally.Add(own);
  return tally;
}

}  // namespace trainbench::worker::native
