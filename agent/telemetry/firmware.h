#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>

#include "trainbench/v1/node.pb.h"

namespace trainbench::telemetry {

// Adds the machine's serial number and firmware. The node's CPUs must be known already.
void AddFirmware(const std::filesystem::path& root, v1::Node& node);

// Sets an entry of the node's firmware, unless none of the values is known.
void SetFirmware(const char* name, const std::set<std::string>& values, v1::Node& node);

// Returns those entries that are no longer as the node says. Only the governor is read again, which
// changes without a restart, and takes no time to read.
std::map<std::string, std::string> ChangedFirmware(const std::filesystem::path& root,
                                                   const v1::Node& node);

}  // namespace trainbench::telemetry
