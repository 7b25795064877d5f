#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <optional>

// These functions read control groups of version 1 or 2. `root` holds proc/ and sys/.
namespace trainbench::telemetry {

// Both return the least limit on our group and its ancestors. The quota is in CPUs.
std::optional<uint64_t> CgroupMemoryBytes(const std::filesystem::path& root);
std::optional<double> CgroupCpuQuota(const std::filesystem::path& root);

// Returns how many processes of our group the kernel has killed for lack of memory. A SIGKILL means
// "out of memory" only if this rose.
std::optional<uint64_t> OomKills(const std::filesystem::path& root);

bool IsFrozen(const std::filesystem::path& root, pid_t pid);

}  // namespace trainbench::telemetry
