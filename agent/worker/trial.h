#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "agent/worker/failure.h"

namespace trainbench::worker {

inline constexpr const char* kTrialOption = "--trial";

// Runs a few steps of the spec with this batch in a fresh worker, and returns why that failed, if
// it did. After running out of memory in a capture or beyond an index limit, a process can no
// longer use its GPU.
std::optional<Failure> TryInFreshProcess(const std::string& spec_json, int64_t global_batch);

}  // namespace trainbench::worker
