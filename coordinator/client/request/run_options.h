// Turns the options of `run` into a sweep, and back.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "coordinator/scheduler/option_table.h"
#include "trainbench/v1/campaign.pb.h"

namespace trainbench::cli {

// What the user wrote for each option, not yet split at commas. "workload" holds the names of
// workloads, and a flag holds "true".
using Choices = std::map<std::string, Words>;

// Returns `base` with each option of `overrides` in place of it and of those that it replaces.
Choices Override(Choices base, const Choices& overrides);

// These throw InputError.
v1::Sweep SweepOf(const Choices& choices);
// Returns the sweep, or with --sample one for each point that is drawn from it.
std::vector<v1::Sweep> Sampled(const v1::Sweep& whole, const Choices& choices);
// Changes only what `choices` names, except that it always sets the name and --wait.
void SetCampaignOptions(const Choices& choices, v1::CampaignRequest& request);

// This is the inverse of SweepOf.
Choices ChoicesOf(const v1::Sweep& sweep);

// Gives the value "on" to each switch that stands alone, as --recompute may.
Words WithSwitchValues(Words words);

}  // namespace trainbench::cli
