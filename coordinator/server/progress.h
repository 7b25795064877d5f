#pragma once

#include "coordinator/scheduler/state.h"
#include "trainbench/v1/control.pb.h"

namespace trainbench::server {

// Returns what a client that watches an open campaign is shown.
v1::WatchResponse ProgressOf(const scheduler::Campaign& campaign, const scheduler::State& state);

}  // namespace trainbench::server
