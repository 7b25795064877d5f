#pragma once

#include <string>
#include <vector>

#include "coordinator/client/analysis/presentation.h"

// A study's published figures and claims, against what was measured here.
//
// Both pick cases with a map of columns or --set keys to values. A list admits any of its values,
// and "least" or "most" the extreme among the cases left. Unless it names a tuning, only stock
// cases count.
//
//   published: what, case, hardware; samples and seconds, accuracy, or a figure in words
//   claims: says; needs, for when it cannot be tested; `of` and `over`, which overrides it, pick
//     the two sides; their ratio in `figure` must be `above` or `below` a bound. Cases are paired
//     by their work and batch; with `other work: true` by their workload and batch; or with
//     `pool: true` not at all, as two samples
namespace trainbench::studies {

struct Repetition {
  // Published and measured figures side by side, and never in one ranking.
  analysis::Section figures;
  // claim, verdict, evidence. The verdicts are "held", "did not hold", "unclear" and "could not be
  // tested".
  analysis::Section claims;
};

// Of one campaign: the rows of store::CaseFacts and GoodRuns.
Repetition Repeat(const std::string& study, bool quick, const analysis::Records& cases,
                  const analysis::Records& runs);

}  // namespace trainbench::studies
