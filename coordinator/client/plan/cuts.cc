#include "coordinator/client/plan/cuts.h"

#include <algorithm>
#include <cmath>

#include "common/base/error.h"
#include "common/base/text.h"

namespace trainbench::plan {
namespace {

// A deeper cut costs more, and a shallower one magnifies the noise of its runs.
constexpr int64_t kLeastLayers = 4, kMostCutLayers = 4;
// Layers count as alike if their parameters and their arithmetic give about the same depth.
constexpr double kMostDisagreement = 0.25;

int64_t MacsOf(const model::Model& model) { return MacsPerSample(model, run::Task::kTrain); }

}  // namespace

Subject::Subject(const catalog::Description& description, const catalog::Settings& settings)
    : whole(catalog::Lower(description, settings)), cuts({{0, whole}}) {
  const auto cut_to = [&](int64_t count) {
    catalog::Settings changed = settings;
    changed["cut"] = Concat(count);
    return Cut{count, catalog::Lower(description, changed)};
  };
  // Returns where the whole model lies on the line from one cut, at 0, to the other, at 1.
  const auto reach = [&](const Cut& from, const Cut& to, int64_t (*size)(const model::Model&)) {
    return 1.0 * (size(whole) - size(from.model)) /
           std::max<int64_t>(1, size(to.model) - size(from.model));
  };
  try {
    Cut first = cut_to(1);
    const Cut second = cut_to(2);
    const double depth = 1 + reach(first, second, MacsOf);
    const double by_parameters = 1 + reach(first, second, model::ParameterCount);
    if (MacsOf(second.model) <= MacsOf(first.model) || std::lround(depth) < kLeastLayers ||
        std::abs(by_parameters / depth - 1) > kMostDisagreement)
      return;
    Cut last = cut_to(std::clamp<int64_t>(std::lround(depth) / 4, 2, kMostCutLayers));
    layers = std::lround(depth);
    last.weight = reach(first, last, MacsOf);
    first.weight = 1 - last.weight;
    cuts = {std::move(first), std::move(last)};
  } catch (const InputError&) {  // Later layers need the shape that all rounds give.
    return;
  }
}

}  // namespace trainbench::plan
