#pragma once

#include <filesystem>

#include "agent/telemetry/inspector.h"

namespace trainbench::telemetry {

// Returns the test "infiniband" for each InfiniBand and RoCE port.
Inspectors InspectPorts(const std::filesystem::path& root);

}  // namespace trainbench::telemetry
