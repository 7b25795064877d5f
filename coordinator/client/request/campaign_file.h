#pragma once

#include <string>
#include <vector>

#include "common/catalog/catalog.h"
#include "common/catalog/yaml.h"
#include "coordinator/client/request/run_options.h"

namespace trainbench::cli {

// Returns the request for these targets: names of workloads, scripts, hf:NAME, and files that
// describe a model or a campaign. `options` override the files' own. It has no id yet. Throws
// InputError.
v1::CampaignRequest BuildRequest(const std::vector<std::string>& targets, const Choices& options);

// Does the same for a map with the keys of a campaign file, which stands in another file in
// `folder`. The caller reads the `other_keys` itself.
v1::CampaignRequest RequestOfEntry(const catalog::Yaml& entry, const std::filesystem::path& folder,
                                   const Words& other_keys);

// Resolves --data, --python and --trace against the current directory, since agents run elsewhere.
Choices WithAbsolutePaths(Choices options);

}  // namespace trainbench::cli
