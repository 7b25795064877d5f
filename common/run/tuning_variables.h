#pragma once

#include <map>
#include <optional>

#include "common/base/text.h"
#include "common/run/vocabulary.h"

namespace trainbench::run {

// Returns those of the NAME=VALUE entries that affect such a run's speed and hold no secret.
std::map<std::string, std::string> TuningVariables(const Words& environment,
                                                   std::optional<Device> device,
                                                   bool several_ranks);

}  // namespace trainbench::run
