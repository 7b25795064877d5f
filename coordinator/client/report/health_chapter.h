#pragma once

#include "coordinator/client/analysis/health_history.h"
#include "coordinator/client/report/page.h"

namespace trainbench::report {

// `latest` has each node's last verdict among the chosen checks, and `stored` the checks that led
// up to those.
Chapter HealthChapter(const analysis::Verdicts& latest, const analysis::Verdicts& stored);
// Sets each node against each clause of the contract.
Chapter ContractChapter(const analysis::Verdicts& latest);
Words HealthFindings(const analysis::Verdicts& latest);

}  // namespace trainbench::report
