#pragma once

#include <string>

#include "common/base/table.h"

namespace trainbench::analysis {

// The rows of the view `cases`, each set against the baseline of its work_hash. That is the case
// named by `baseline` (an id, or "c2") where there is one, and otherwise the first with the fewest
// ranks. `metrics` has case_id, name, value and missing. `runs` are the good runs, with case_id,
// round, samples_per_s and pairing: cases that share a pairing are compared round by round.
//
// Cases that seek an accuracy are set against each other by their time to it.
// It adds baseline_case_id; speedup and time_saved, each with _low and _high; verdict;
// interval_method; scaling_efficiency; and the means of a few metrics. A case without a good run is
// not ranked. Throws InputError if `baseline` names no ranked case.
Table Compare(Table cases, const Table& metrics, const Table& runs, const std::string& baseline);

}  // namespace trainbench::analysis
