// What analysis asks about good runs, which succeeded and were steady. An empty list of campaigns
// stands for all.
#pragma once

#include "coordinator/store/queries.h"

namespace trainbench::store {

// Chooses some of each campaign's cases, by their numbers.
struct CaseRange {
  int64_t first = 1;
  int64_t last = INT64_MAX;
};

// The oldest run comes first.
RowQuery<RunRow> GoodRuns(const Ids& campaigns, CaseRange range = {});
RowQuery<RankRow> RankFigures(const Ids& campaigns, CaseRange range);
// These have a script's operators and waiting lines, and what it does outside its steps.
RowQuery<RunMetricRow> StepDetails(const Ids& campaigns, CaseRange range);
RowQuery<RunMetricRow> Overheads(const Ids& campaigns);
// Has only the metrics that comparing and recommending read.
RowQuery<MetricRow> CaseMetrics(const Ids& campaigns);
RowQuery<EnvironmentRow> Environments(const Ids& campaigns);

// It covers all campaigns, oldest first.
RowQuery<CeilingRow> Ceilings();

// What a run records over time. The energies are sums since its start.
enum class Quantity : uint8_t {
  kLoss,
  kTrainAccuracy,
  kTestAccuracy,
  kCpuUse,
  kGpuUse,
  kHostMemory,
  kGpuMemory,
  kCpuEnergy,
  kGpuEnergy
};
// Has a few hundred points for each run, from its first rank.
RowQuery<PointRow> Curves(const Ids& runs, Quantity quantity);

}  // namespace trainbench::store
