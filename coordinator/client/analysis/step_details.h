// Presents the operators of a script's step, and its lines that wait for the GPU.
#pragma once

#include "coordinator/client/analysis/explanation.h"
#include "coordinator/client/analysis/tables.h"

namespace trainbench::analysis {

// Returns both tables for each script that has them, with a column for each of its first cases.
std::vector<Section> PresentDetails(const ExplanationsByCase& explained, const CaseList& cases);

// These two return a JSON list, or NULL if there is nothing to list.
Cell OperatorsAsJson(const Explanation& step);
Cell WaitsAsJson(const Explanation& step);

}  // namespace trainbench::analysis
