#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace trainbench::telemetry {

struct ProcessUse {
  // Includes descendants that have ended and were waited for.
  double cpu_seconds = 0;
  // Their folders in /proc, the root's first.
  std::vector<std::filesystem::path> folders;
  // Those that a signal has stopped.
  std::set<std::string> stopped;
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
// How long processes have run on any CPU since boot. Interrupts may be for our own traffic, and do
// not count.
std::optional<double> NodeBusySeconds(const std::filesystem::path& root);

}  // namespace trainbench::telemetry
