#pragma once

#include <string>

#include "coordinator/scheduler/state.h"

namespace trainbench::scheduler {

// Returns whether it is a built-in workload that makes sense only on a GPU.
bool NeedsGpu(const v1::RunSpec& spec);

// Returns why the agent cannot take part in such a run, in words that follow its name, or nothing.
std::string Obstacle(const Agent& agent, const v1::RunSpec& spec);

// The key covers all that Obstacle reads of a spec, so equal keys need be tried only once.
std::string ObstacleKey(const v1::RunSpec& spec);

}  // namespace trainbench::scheduler
