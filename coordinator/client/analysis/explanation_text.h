// Puts explanations into words and tables.
#pragma once

#include "coordinator/client/analysis/step_advice.h"
#include "coordinator/client/analysis/tables.h"

namespace trainbench::analysis {

const char* LimitText(Limit limit);
// Returns a sentence without its full stop.
std::string Evidence(const Explanation& step);
// Returns a sentence about a loader that falls behind but is not the limit, or nothing.
std::string Remark(const Explanation& step);
// Returns why a batch over its step is not the rate that `run` printed, or nothing if they agree.
std::string StepNote(const std::vector<Explanation>& explained);

// Returns the table for JSON and CSV.
Table Tabulate(const std::vector<Explanation>& explained, const StepAdvice& advice);
// Returns a table for each workload, in the order of `cases`.
std::vector<Section> Present(const ExplanationsByCase& explained, const CaseList& cases);

}  // namespace trainbench::analysis
