#pragma once

#include "agent/daemon/context.h"
#include "agent/telemetry/placement.h"

namespace trainbench::agent {

// Returns what starts the spec's rank. `placements` are those of all the node's ranks.
Command RankCommand(const Context& context, const v1::WorkerSpec& spec,
                    const std::vector<telemetry::Placement>& placements);

// Returns what is stored as the rank's environment: its network, and those variables of its command
// that affect speed and hold no secret.
std::map<std::string, std::string> StoredEnvironment(const v1::Node& node,
                                                     const v1::WorkerSpec& spec,
                                                     const Command& command);

}  // namespace trainbench::agent
