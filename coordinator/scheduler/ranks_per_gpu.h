// What --ranks-per-node all comes to, once a node's GPUs are known.
#pragma once

#include <optional>

#include "common/base/error.h"
#include "coordinator/scheduler/state.h"

namespace trainbench::scheduler {

// Returns the setting's spec for nodes with so many GPUs.
v1::RunSpec OnGpus(const Setting& setting, uint32_t gpus);

// Returns why the ranks on such nodes could not be laid out, with advice.
std::optional<InputError> RefusalOnGpus(const Setting& setting, uint32_t gpus);

}  // namespace trainbench::scheduler
