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

Pace RunWarmUp(Group& group, const TimedSteps& run, double block_s) {
  WarmUp warm_up(block_s);
  for (int64_t steps = 1;;) {
    warm_up.Add({steps, group.Largest(run(steps))});
    if (warm_up.Done()) return {warm_up.StepSeconds(), steps};
    steps = std::min(StepsFor(block_s, warm_up.StepSeconds()), kMostWarmUpGrowth * steps);
  }
}

}  // namespace trainbench::worker
