#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace trainbench::telemetry {

struct ProcessUse {
  // Includes descendants that have ended and were waited for.
  double cpu_seconds = 0;
  // Absent for a zombie.
  std::optional<uint64_t> ram_bytes;
  // The least that the peak can have been.
  std::optional<uint64_t> peak_ram_bytes;
};

// A process and its descendants, read from /proc.
class ProcessTree {
 public:
  ProcessTree(const std::filesystem::path& root, pid_t pid);

  // Nothing once the process is gone, even if another has taken its id.
  std::optional<ProcessUse> Read() const;

 private:
  std::filesystem::path proc_;
  pid_t pid_;
  std::optional<uint64_t> start_time_;
};

// Whether `pid` is `ancestor`, or descends from it.
bool DescendsFrom(const std::filesystem::path& root, pid_t pid, pid_t ancestor);

// "process 4711 (python) of ada", with as much of that as /proc tells.
std::string DescribeProcess(const std::filesystem::path& root, pid_t pid);

// How long these CPUs have been busy since boot, or taken by the hypervisor.
std::optional<double> BusySeconds(const std::filesystem::path& root,
                                  const std::vector<uint32_t>& cpus);

}  // namespace trainbench::telemetry
