#pragma once

#include "coordinator/client/analysis/cases.h"
#include "coordinator/client/analysis/tables.h"

// Sets a study's published figures and claims against what was measured here.
//
// Both pick cases with a map of settings or --set keys to values. A list admits any of its values,
// and "least" or "most" the extreme among the cases left. Unless it names a tuning, only stock
// cases count.
//
//   published: what, case, hardware; samples and seconds, accuracy, or a figure in words
//   claims: says; needs, for when it cannot be tested; `of` and `over`, which overrides it, pick
//     the two sides; their ratio in `figure` must be `above` or `below` a bound. Cases are paired
//     by their work and batch; with `other work: true` by their workload and batch; or with
//     `pool: true` not at all, as two samples
namespace trainbench::studies {

// Takes the cases and the good runs of one campaign. Returns a table in which published and
// measured figures stand side by side, never in one ranking, and a table of the claims.
std::vector<analysis::Section> Repeat(const std::string& study, bool quick,
                                      const store::CaseList& cases, const store::RunList& runs);

}  // namespace trainbench::studies
