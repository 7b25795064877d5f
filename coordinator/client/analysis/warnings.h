#pragma once

#include <optional>
#include <string>

#include "coordinator/client/analysis/record.h"

namespace trainbench::analysis {

// Reasons to distrust the figures of these cases, each a sentence with advice: for each sort, by
// the case's id. `runs` are their good runs, oldest first, as store::RunRates gives them.
using CaseWarnings = std::vector<std::map<std::string, std::string>>;
CaseWarnings WarningsByCase(const Table& cases, const Table& runs);

// The first few of each sort, with their cases.
Words Summarise(const CaseWarnings& warnings, const Table& cases);

// "the GPU on n1 was throttled (too hot) for 80 % of the time", if that share is large enough to
// matter. The power cap does not count: a healthy GPU under full load reaches it.
std::optional<std::string> Throttling(const Records& runs);

}  // namespace trainbench::analysis
