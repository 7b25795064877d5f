#pragma once

#include "coordinator/client/analysis/presentation.h"
#include "coordinator/client/analysis/record.h"

// Where the time of a step goes, and what limits it.
namespace trainbench::analysis {

inline const Words kStepParts = {"input", "forward", "backward", "update", "communication"};

// A row for each case that has good `runs` of a model or a script:
//
//   case_id, runs, step_s
//   input, forward, backward, update, communication: shares of a step
//   flops_per_s, peak_flops_per_s, flops_utilisation, flops_per_byte, peak_bytes_per_s,
//     memory_utilisation: of one rank
//   limit: throttling, input, straggler, communication, launch overhead, memory, compute or unknown
//   evidence, next: a sentence, and a command
//
// The tables are as store::GoodRuns, RankFigures and Ceilings give them.
Table Explain(const Table& runs, const Table& figures, const Table& ceilings);

// The same for people, a section for each workload. `cases` holds all that are explained.
std::vector<Section> PresentExplanations(const Table& explained, const Table& cases);

}  // namespace trainbench::analysis
