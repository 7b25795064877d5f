#pragma once

#include <map>
#include <string>

#include "coordinator/client/analysis/record.h"

namespace trainbench::analysis {

// What a reader should know first, in sentences: which case is fastest at each work and what limits
// it, what tuning and more ranks gain, what sweeps show, and what failed. The tables are the
// results of Compare() and Explain().
Words Findings(const Table& compared, const Table& explained);

// For each GPU case that is not clearly faster than a CPU case with the same work, batch and
// tuning, a sentence that says so; by case_id.
std::map<std::string, std::string> GpusWithoutGain(const Records& cases);

}  // namespace trainbench::analysis
