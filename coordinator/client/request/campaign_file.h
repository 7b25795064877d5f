#pragma once

#include <string>
#include <vector>

#include "common/catalog/catalog.h"
#include "coordinator/client/request/run_options.h"

namespace trainbench::cli {

// Returns the request for these targets: names of workloads, scripts, hf:NAME, and files that
// describe a model or a campaign. `options` override the files' own. It has no id yet. Throws
// InputError.
v1::CampaignRequest BuildRequest(const std::vector<std::string>& targets, const Choices& options);

// Resolves --data, --python and --trace against the current directory, since agents run elsewhere.
Choices WithAbsolutePaths(Choices options);

}  // namespace trainbench::cli
