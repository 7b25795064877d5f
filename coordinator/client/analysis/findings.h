#pragma once

#include "coordinator/client/analysis/comparison.h"
#include "coordinator/client/analysis/explanation.h"

namespace trainbench::analysis {

// Returns what a reader should know first, in sentences: which case is fastest at each work and
// what limits it, what tuning and more ranks gain, what sweeps show, and what failed.
Words Findings(const ComparedCases& compared, const ExplanationsByCase& explained);

// Returns a sentence for each GPU case that is not clearly faster than its rival on a CPU.
std::map<const CaseRow*, std::string> GpusWithoutGain(const CaseList& cases);

// Says which runs and cases are kept out of a ranking, and why: unsteady runs, and scripts that
// imported different modules.
Words UnrankedNotes(const CaseList& cases);

}  // namespace trainbench::analysis
