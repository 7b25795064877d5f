#pragma once

#include <map>
#include <string>
#include <vector>

#include "agent/telemetry/placement.h"
#include "common/base/process.h"
#include "trainbench/v1/events.pb.h"
#include "trainbench/v1/node.pb.h"

// What is stored of the conditions under which a rank ran.
namespace trainbench::agent {

// Those of its variables that affect speed, and that hold no secret.
std::map<std::string, std::string> TuningVariables(const v1::WorkerSpec& spec,
                                                   const Command& command);

// On threads that do not each have what they were meant to.
std::vector<std::string> WarningsOnCores(const v1::RunSpec& run, const v1::Node& node,
                                         const std::vector<telemetry::Placement>& placements);

// Whether other processes kept enough of the node busy to matter.
bool SharedTheNode(const v1::Usage& usage);
// Empty unless they did, or took a part of the rank's own cores.
std::string WarningOnLoad(const v1::Usage& usage, const std::string& node, bool has_own_cpus);

}  // namespace trainbench::agent
