// Puts the warnings about cases together, so that no cause is told twice.
#pragma once

#include "coordinator/client/analysis/cases.h"

namespace trainbench::analysis {

// `runs` are the good runs of the cases, and `stored` has the column `warnings` of all their runs.
Words WarningLines(const CaseList& cases, const RunList& runs, const Words& stored);

}  // namespace trainbench::analysis
