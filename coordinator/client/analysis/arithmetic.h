#pragma once

#include "coordinator/client/analysis/node_tests.h"
#include "coordinator/store/health_queries.h"

namespace trainbench::analysis {

// Judges the weights of each device after the same steps of SGD by the majority's. Where fewer than
// three nodes ran, the `earlier` sums of other nodes vote too.
std::vector<store::HealthRow> JudgeArithmetic(const RunList& runs,
                                              const std::vector<store::ChecksumRow>& earlier);

}  // namespace trainbench::analysis
