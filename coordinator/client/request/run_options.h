#pragma once

#include <map>
#include <string>
#include <vector>

#include "trainbench/v1/campaign.pb.h"

// The options of `run`, which are also the keys of a campaign file.
namespace trainbench::cli {

struct RunOption {
  const char* name;  // Without the dashes.
  const char* type;  // Null for a flag.
  const char* help;
  // It holds for the whole campaign, so an entry of `cases:` cannot set it.
  bool whole = false;
};

const std::vector<RunOption>& RunOptions();

// What the user wrote for each option, not yet split at commas. "workload" holds the names of
// workloads, and a flag holds "true".
using Choices = std::map<std::string, std::vector<std::string>>;

// `base` with each option of `overrides` replacing it and its rivals, as --steps does --epochs.
Choices Override(Choices base, const Choices& overrides);

// All throw InputError.
v1::Sweep SweepOf(const Choices& choices);
// That sweep, or with --sample one for each point drawn from it.
std::vector<v1::Sweep> SampledSweeps(const Choices& choices);
void SetCampaignOptions(const Choices& choices, v1::CampaignRequest& request);

}  // namespace trainbench::cli
