#pragma once

#include "coordinator/client/analysis/verdicts.h"
#include "coordinator/client/connection/client.h"

namespace trainbench::check {

// Stores the verdicts as a campaign with that name, and returns its id. `about` has the check's
// command and campaigns. A large fleet takes several such campaigns, and the last lists the others.
std::string StoreVerdicts(cli::Client& client, const std::string& name, v1::Check about,
                          const analysis::Verdicts& verdicts);

analysis::Verdicts LoadVerdicts(cli::Client& client, const store::CheckScope& scope);

}  // namespace trainbench::check
