#include "agent/worker/engines/native/weights.h"

#include <algorithm>
#include <cmath>

namespace trainbench::worker::native {

void UpdatePlainly(const UpdateRule& rule, const UpdateArrays& arrays, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    float step = arrays.gradients[i] * (arrays.mask ? arrays.mask[i] : 1), root = 1;
    if (rule.KeepsSquares()) {
      arrays.squares[i] = rule.square_decay * arrays.squares[i] + rule.square_share * step * step;
      root = std::sqrt(arrays.squares[i]) * rule.root_scale + rule.epsilon;
    }
    if (rule.algorithm == model::Algorithm::kRmsProp) step /= root;
    if (rule.KeepsMeans()) {
      step = arrays.means[i] = rule.mean_decay * arrays.means[i] + rule.mean_share * step;
    }
    if (rule.algorithm == model::Algorithm::kAdam) step /= root;
    arrays.weights[i] -= rule.rate * step;
  }
}

Weights::Weights(const model::Parameter& parameter, Packing packing, const Optimizer* optimizer)
    : parameter_(parameter),
      packing_(packing),
      optimizer_(optimizer),
      values_(packing.panel > 0 ? Padded(packing.units) * packing.channels * packing.taps
                                : model::Elements(parameter.shape)) {
  if (!optimizer) return;
  if (parameter.sparsity > 0) mask_.Reserve(Count());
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
  for (int64_t i = 0; i < mask_.Count(); ++i) mask_.Data()[i] = Data()[i] != 0 ? 1 : 0;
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

void Weights::Update(ThreadPool& pool) {
  pool.Split(Count(), kLine,
             [&](Range part) { Apply(part.first, part.Count(), gradient_.Data() + part.first); });
}

void Weights::Apply(int64_t first, int64_t count, const float* gradient) {
  const auto part = [&](const Floats& array) {
    return array.Count() > 0 ? array.Data() + first : nullptr;
  };
  optimizer_->update(optimizer_->rule,
                     {part(values_), gradient, part(mask_), part(means_), part(squares_)}, count);
}

}  // namespace trainbench::worker::native
