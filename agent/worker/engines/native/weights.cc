#include "agent/worker/engines/native/weights.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace trainbench::worker::native {

void UpdatePlainly(const UpdateRule& rule, const UpdateArrays& arrays, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    float step = arrays.gradients[i] * rule.gradient_scale * (arrays.mask ? arrays.mask[i] : 1),
          root = 1;
    if (rule.KeepsSquares()) {
      arrays.squares[i] = rule.square_decay * arrays.squares[i] + rule.square_share * step * step;
      root = std::sqrt(arrays.squares[i]) * rule.root_scale + rule.epsilon;
    }
    if (rule.algorithm == model::Algorithm::kRmsProp) step /= root;
    if (rule.KeepsMeans()) {
      step = arrays.means[i] = rule.mean_decay * arrays.means[i] + rule.mean_share * step;
    }
    if (rule.algorithm == model::Algorithm::kAdam) step /= root;
    arrays.weights[i] = arrays.weights[i] * rule.kept - rule.rate * step;
  }
}

Weights::Weights(const model::Parameter& parameter, Packing packing, const Optimizer* optimizer)
    : parameter_(parameter),
      packing_(packing),
      optimizer_(optimizer),
      values_(packing.panel > 0 ? Padded(packing.units) * packing.channels * packing.taps
                                : model::Elements(parameter.shape)) {
  if (!optimizer) return;
  // The gradient of padding may be anything, and must not count towards the norm.
  if (parameter.sparsity > 0 || (optimizer->clips && Count() > model::Elements(parameter.shape)))
    mask_.Reserve(Count());
  if (optimizer->rule.KeepsMeans()) means_.Reserve(Count());
  if (optimizer->rule.KeepsSquares()) squares_.Reserve(Count());
}

template <typename Visit>
void Weights::ForEachPlace(Visit visit) const {
  const auto [units, channels, taps, panel] = packing_;
  if (panel == 0) {
    for (int64_t i = 0, end = model::Elements(parameter_.shape); i < end; ++i) visit(i, i);
    return;
  }
  for (int64_t first = 0; first < units; first += panel) {
    const int64_t width = std::min(panel, Padded(units) - first);
    for (int64_t channel = 0; channel < channels; ++channel) {
      for (int64_t tap = 0; tap < taps; ++tap) {
        const int64_t row = first * channels * taps + (tap * channels + channel) * width;
        for (int64_t unit = first; unit < std::min(first + panel, units); ++unit) {
          visit((unit * channels + channel) * taps + tap, row + unit - first);
        }
      }
    }
  }
}

void Weights::Pack(std::span<const float> plain, Floats& packed) const {
  ForEachPlace([&](int64_t from, int64_t to) { packed.Data()[to] = plain[from]; });
}

std::vector<float> Weights::Unpacked(const Floats& packed) const {
  std::vector<float> plain(model::Elements(parameter_.shape));
  ForEachPlace([&](int64_t to, int64_t from) { plain[to] = packed.Data()[from]; });
  return plain;
}

void Weights::Load(std::span<const float> values) {
  for (Floats* array : {&values_, &means_, &squares_}) array->Zero();
  Pack(values, values_);
  if (mask_.Count() == 0) return;
  ForEachPlace([&](int64_t from, int64_t to) {
    mask_.Data()[to] = parameter_.sparsity == 0 || values[from] != 0 ? 1 : 0;
  });
}

Floats& Weights::Gradient() {
  gradient_.Reserve(Count());
  return gradient_;
}

void Weights::Descend(int64_t first, int64_t count, const float* gradient) {
  if (optimizer_->deferred || optimizer_->copies_gradients)
    std::copy_n(gradient, count, gradient_.Data() + first);
  if (!optimizer_->deferred) Apply(first, count, gradient);
}

double Weights::SquaredGradient(ThreadPool& pool) const {
  constexpr int64_t kAtOnce = 1024;  // A float sums no more without losing digits.
  const float *gradient = gradient_.Data(), *mask = mask_.Data();
  std::vector<double> sums(pool.Size());
  pool.Run([&](int thread) {
    const Range part = PartOf(Count(), thread, pool.Size(), kLine);
    double total = 0;
    for (int64_t first = part.first; first < part.end; first += kAtOnce) {
      const int64_t end = std::min(part.end, first + kAtOnce);
      float sum = 0;
#pragma omp simd reduction(+ : sum) simdlen(16)
      for (int64_t i = first; i < end; ++i)
        sum += !mask || mask[i] != 0 ? gradient[i] * gradient[i] : 0;
      total += sum;
    }
    sums[thread] = total;
  });
  return std::reduce(sums.begin(), sums.end());
}

void Weights::Update(ThreadPool& pool) {
  pool.Split(Count(), kLine,
             [&](Range part) { Apply(part.first, part.Count(), gradient_.Data() + part.first); });
}

void Weights::Apply(int64_t first, int64_t count, const float* gradient) {
  const auto part = [&](const Floats& array) {
    return array.Count() > 0 ? array.Data() + first : nullptr;
  };
  UpdateRule rule = optimizer_->rule;
  if (parameter_.shape.size() < 2) rule.kept = 1;
  optimizer_->update(rule, {part(values_), gradient, part(mask_), part(means_), part(squares_)},
                     count);
}

}  // namespace trainbench::worker::native
