// Reasons to distrust the figures of a case. The store records them when a campaign ends, and a
// client finds them itself, so that it can show them before then.
#pragma once

#include "coordinator/store/row_groups.h"

namespace trainbench::store {

// For each sort of warning, this has a sentence with advice by the id of the case.
using CaseWarnings = std::vector<std::map<Text, std::string>>;
// `runs` are the good runs of the cases, oldest first.
CaseWarnings WarningsByCase(const CaseList& cases, const RunList& runs);

// Returns the share of the runs' cores that other processes took, if it is large enough to matter.
std::optional<double> FindOtherLoad(const RunList& runs);

struct Throttling {
  Text node;
  uint32_t reasons = 0;  // NVML's bits.
  double share = 0;      // Of the time.
};

// Returns nothing unless the share is large enough to matter. The power cap does not count, since
// a healthy GPU under full load reaches it.
std::optional<Throttling> FindThrottling(const RunList& runs);
// Returns "a GPU on n1 was throttled (too hot) for 80 % of the time".
std::string Describe(const Throttling& throttling);

}  // namespace trainbench::store
