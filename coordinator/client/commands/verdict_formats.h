// Prints the verdicts of `check` and `health` for CI servers and Prometheus.
#pragma once

#include "coordinator/client/analysis/health_history.h"
#include "coordinator/client/commands/invocation.h"

namespace trainbench::cli {

// Only `health` has histories.
void PrintForMonitoring(const Invocation& invocation, const analysis::Verdicts& verdicts,
                        const std::vector<analysis::NodeHistory>& histories = {});

}  // namespace trainbench::cli
