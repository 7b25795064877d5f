#pragma once

#include <filesystem>

namespace trainbench {

// Throws InputError unless a trace may be saved at this absolute path: it must be a .json or
// .json.gz file in a folder that exists, and may replace nothing but an earlier trace.
void CheckTraceFile(const std::filesystem::path& file);

}  // namespace trainbench
