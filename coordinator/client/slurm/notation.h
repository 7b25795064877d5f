#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// How Slurm writes host lists, times, sizes and GPUs.
namespace trainbench::slurm {

// Stands for the type of GPUs that Slurm knows under none.
inline constexpr const char* kAnyGpu = "any";

// "gpu[01-03,07],login1", as --nodelist and --exclude take it. Sorted, and without repeats.
std::string HostList(const std::vector<std::string>& names);

// Rounded up. Takes the forms of sbatch --time, and also "90m", "2h" and "1d".
std::optional<uint32_t> ParseMinutes(std::string_view text);
// "1:30:00", "2-00:00:00".
std::string FormatMinutes(uint32_t minutes);

// Takes "4096", "500M", "1.5G" and "32GiB".
std::optional<uint64_t> ParseMebibytes(std::string_view text);

// The count of each type in a node's or a job's generic resources, such as "gpu:a100:4(S:0-1)".
std::map<std::string, uint32_t> ParseGpus(std::string_view resources);

}  // namespace trainbench::slurm
