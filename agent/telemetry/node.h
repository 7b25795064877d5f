#pragma once

#include "agent/telemetry/system.h"

namespace trainbench::telemetry {

// Describes the part of the machine that this process may use, by its affinity mask, its cgroup,
// Slurm's variables and CUDA_VISIBLE_DEVICES. Call it from a thread that is not pinned.
v1::Node DescribeNode(const System& system);

}  // namespace trainbench::telemetry
