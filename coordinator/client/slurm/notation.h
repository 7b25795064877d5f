#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// How Slurm writes host lists, times, sizes and GPUs.
namespace trainbench::slurm {

// This is the type of GPUs for which Slurm has no type.
inline constexpr const char* kAnyGpu = "any";
// The number of GPUs of each type on one node.
using GpuCounts = std::map<std::string, uint32_t>;

// Returns a sorted list without repeats, such as "gpu[01-03,07],login1", as --nodelist takes it.
std::string HostList(const std::vector<std::string>& names);

// Takes the forms of sbatch --time, and also "90m", "2h" and "1d". It rounds up.
std::optional<uint32_t> ParseMinutes(std::string_view text);
// Returns a time such as "1:30:00" or "2-00:00:00".
std::string FormatMinutes(uint32_t minutes);

// Takes "4096", "500M", "1.5G" and "32GiB".
std::optional<uint64_t> ParseMebibytes(std::string_view text);

// Takes a node's or a job's generic resources, such as "gpu:a100:4(S:0-1)".
GpuCounts ParseGpus(std::string_view resources);

}  // namespace trainbench::slurm
