#include "common/model/model.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <thread>

#include "common/base/random.h"
#include "common/base/text.h"

namespace trainbench::model {
namespace {

// Among equal magnitudes, the earlier values are zeroed first.
void ZeroSmallest(std::span<float> values, int64_t count) {
  if (count == 0) return;
  std::vector<float> sizes(values.size());
  std::ranges::transform(values, sizes.begin(), [](float value) { return std::abs(value); });
  std::ranges::nth_element(sizes, sizes.begin() + count - 1);
  const float bound = sizes[count - 1];
  int64_t ties = std::count(sizes.begin(), sizes.begin() + count, bound);
  for (float& value : values) {
    if (std::abs(value) < bound || (std::abs(value) == bound && ties-- > 0)) value = 0;
  }
}

// Calls fill(part, its first index) on parts of the values, with a thread for each.
void InParallel(std::span<float> values,
                const std::function<void(std::span<float>, size_t)>& fill) {
  constexpr size_t kLeastValues = 1 << 17;
  const size_t threads = std::clamp<size_t>(
      values.size() / kLeastValues, 1, std::clamp(std::thread::hardware_concurrency(), 1U, 32U));
  const auto fill_part = [&](size_t thread) {
    const size_t first = values.size() * thread / threads;
    fill(values.subspan(first, values.size() * (thread + 1) / threads - first), first);
  };
  std::vector<std::jthread> helpers;
  for (size_t thread = 1; thread < threads; ++thread) helpers.emplace_back(fill_part, thread);
  fill_part(0);
}

}  // namespace

int64_t Elements(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

std::string ShapeText(const Shape& shape) { return "[" + Join(shape, ", ") + "]"; }

bool HasAccuracy(const Model& model) {
  return model.objective == Objective::kClassify || model.objective == Objective::kNextToken ||
         model.objective == Objective::kMultiLabel;
}

int64_t PrunedCount(const Parameter& parameter) {
  return std::llround(parameter.sparsity * static_cast<double>(Elements(parameter.shape)));
}

void FillInitialValues(const Model& model, size_t network, size_t parameter, uint64_t seed,
                       std::span<float> out) {
  size_t substream = parameter;
  for (size_t i = 0; i < network; ++i) substream += model.networks[i].parameters.size();
  const Random random(seed, Stream::kWeights, substream);
  const Parameter& wanted = model.networks[network].parameters[parameter];
  const auto scale = static_cast<float>(wanted.scale);
  InParallel(out, [&](std::span<float> part, size_t first) {
    switch (wanted.distribution) {
      case Distribution::kConstant:
        std::ranges::fill(part, scale);
        break;
      case Distribution::kUniform:
        random.FillUniform(part, -scale, scale, first);
        break;
      case Distribution::kNormal:
        random.FillNormal(part, scale, first);
        break;
    }
  });
  ZeroSmallest(out, PrunedCount(wanted));
}

std::vector<double> SinusoidTable(int64_t steps, int64_t width) {
  std::vector<double> table(steps * width);
  for (int64_t column = 0; column < width; ++column) {
    const double frequency = std::pow(10000.0, static_cast<double>(column % 2 - column) / width);
    for (int64_t step = 0; step < steps; ++step) {
      const double angle = step * frequency;
      table[step * width + column] = column % 2 == 0 ? std::sin(angle) : std::cos(angle);
    }
  }
  return table;
}

}  // namespace trainbench::model
