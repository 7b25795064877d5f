// What `check` prints.
#pragma once

#include "coordinator/client/analysis/contract.h"
#include "coordinator/client/analysis/verdicts.h"
#include "coordinator/client/commands/invocation.h"

namespace trainbench::cli {

// `cut_short` says why the check ended early, or is empty.
void PrintVerdicts(const Invocation& invocation, const analysis::Verdicts& verdicts,
                   const std::string& cut_short);

// Lists the tests that would run, for --dry-run.
Table PlannedTests(const v1::CampaignRequest& suite, size_t link_rounds,
                   const analysis::Contract& contract);

}  // namespace trainbench::cli
