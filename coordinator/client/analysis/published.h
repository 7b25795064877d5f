// Rates that others have published, to stand beside ours.
#pragma once

#include "coordinator/client/analysis/cases.h"
#include "coordinator/client/analysis/tables.h"

namespace trainbench::analysis {

// Returns a table for each model and length that has published rates and that some case trained.
// A model is known by its counts, so a config.json and a script match as a bundled workload does.
std::vector<Section> PublishedRates(const CaseList& cases);

}  // namespace trainbench::analysis
