#pragma once

#include <string>

#include "coordinator/scheduler/state.h"

namespace trainbench::scheduler {

// Why the agent cannot hold its share of such a run, as words that follow its name; empty if it
// can.
std::string Obstacle(const Agent& agent, const v1::RunSpec& spec);

// All that Obstacle reads of a spec, so that specs with equal keys need be tried only once.
std::string ObstacleKey(const v1::RunSpec& spec);

}  // namespace trainbench::scheduler
