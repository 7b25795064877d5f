#pragma once

#include <vector>

#include "coordinator/scheduler/option_table.h"
#include "coordinator/scheduler/state.h"

namespace trainbench::scheduler {

inline constexpr size_t kMostCases = 100'000;

// Throws InputError if the sweep has a name or a number that the option does not take.
void CheckValues(const RunOption& option, const v1::Sweep& sweep);

// Returns the request as it is stored: with its repeat count and the descriptions of bundled
// workloads, so that it means the same to every later release. Throws InputError.
v1::CampaignRequest Completed(v1::CampaignRequest request);

// Crosses a completed request's lists and fills in defaults. Throws InputError.
std::vector<Setting> ExpandSweeps(const v1::CampaignRequest& request);

}  // namespace trainbench::scheduler
