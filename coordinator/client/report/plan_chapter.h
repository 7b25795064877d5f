#pragma once

#include "coordinator/client/report/page.h"
#include "trainbench/v1/plan.pb.h"

namespace trainbench::report {

// Draws plans, apart from all results.
Chapter PlanChapter(const std::vector<v1::Plan>& plans);
// Says in one sentence what the plan found.
std::string PlanFinding(const v1::Plan& plan);

}  // namespace trainbench::report
