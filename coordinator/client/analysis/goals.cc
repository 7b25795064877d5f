#include "coordinator/client/analysis/goals.h"

namespace trainbench::analysis {

std::variant<double, Rating> ValueOfSecond(const TrainingJob& job, const CaseRow& row,
                                           bool on_gpu) {
  if (job.goal == Goal::kGpuHours) {
    if (!on_gpu) return Rating::kNoGpu;
    return row.ranks / 3600.0;
  }
  if (job.goal != Goal::kCost) return 1.0;
  const std::optional<double> price = job.price_per_hour(row);
  if (price <= 0) return Rating::kNoPrice;
  return *price / 3600;
}

std::optional<Rating> Lateness(const TrainingJob& job, const Estimate& time_s) {
  if (!job.deadline_s) return std::nullopt;
  if (time_s.value > *job.deadline_s) return Rating::kMissesDeadline;
  if (time_s.interval && time_s.interval->high > *job.deadline_s) return Rating::kMayMissDeadline;
  return std::nullopt;
}

}  // namespace trainbench::analysis
