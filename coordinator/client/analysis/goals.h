// How `recommend` and `plan` hold a setting to a job's goal and deadline.
#pragma once

#include <variant>

#include "coordinator/client/analysis/recommendation.h"

namespace trainbench::analysis {

// Returns what a second on the case's hardware counts in the unit of the goal, or why the case can
// have no place. The goal must not be energy, which does not follow from time.
std::variant<double, Rating> ValueOfSecond(const TrainingJob& job, const CaseRow& row, bool on_gpu);

// Returns why a job that takes this long has no place, or nothing if it is in time.
std::optional<Rating> Lateness(const TrainingJob& job, const Estimate& time_s);

}  // namespace trainbench::analysis
