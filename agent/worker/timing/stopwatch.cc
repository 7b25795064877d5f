#include "agent/worker/timing/stopwatch.h"

#include <algorithm>
#include <cmath>

namespace trainbench::worker {

int64_t StepsFor(double seconds, double step_s) {
  return std::max<int64_t>(1, std::llround(seconds / std::max(step_s, 1e-7)));
}

double Percentile(std::vector<double> values, size_t percent) {
  std::ranges::sort(values);
  return values[(values.size() * percent + 99) / 100 - 1];
}

Pace WarmUp(Group& group, const TimedSteps& run, double bound_s) {
  constexpr double kImprovement = 0.95;
  const double block_s = bound_s / 40;
  double step_s = group.Largest(run(1));
  std::vector<double> blocks;
  int64_t steps = 1;
  for (double spent_s = 0; spent_s < bound_s;) {
    steps = std::min(StepsFor(block_s, step_s), kMostGrowth * steps);
    const double seconds = group.Largest(run(steps));
    spent_s += seconds;
    step_s = seconds / steps;
    blocks.push_back(step_s);
    // Noise only ever slows a step, so settled means that two blocks set no clear record.
    if (blocks.size() < 3 || spent_s < 2 * block_s) continue;
    const double recent = std::min(blocks.end()[-1], blocks.end()[-2]);
    if (recent > kImprovement * *std::min_element(blocks.begin(), blocks.end() - 2)) {
      return {recent, steps};
    }
  }
  return {step_s, steps, blocks.size() > 4};
}

}  // namespace trainbench::worker
