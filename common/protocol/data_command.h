#pragma once

#include <filesystem>
#include <optional>

#include "common/base/process.h"
#include "trainbench/v1/spec.pb.h"

namespace trainbench {

// Returns the command that decodes the run's data into the cache, or nothing if the run needs none.
// The command prints a v1::DataEvent on each line. `run` must hold its description. Throws Error.
std::optional<Command> DataCommand(const v1::RunSpec& run, const std::filesystem::path& cache);

}  // namespace trainbench
