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
  double cpu_seconds = 0;                      // It includes descendants that were waited for.
  std::vector<std::filesystem::path> folders;  // They are in /proc, and the root's is first.
  std::set<std::string> stopped;               // A signal has stopped these processes.
};

// Reads a process and its descendants from /proc.
class ProcessTree {
 public:
  ProcessTree(const std::filesystem::path& root, pid_t pid);

  // Returns nothing once the process is gone, even if another has taken its id.
  std::optional<ProcessUse> Read() const;

 private:
  std::filesystem::path proc_;
  pid_t pid_;
  std::optional<uint64_t> start_time_;
};

// Returns whether `pid` is `ancestor`, or descends from it.
bool DescendsFrom(const std::filesystem::path& root, pid_t pid, pid_t ancestor);

// Returns "process 4711 (python) of ada", with as much of that as /proc tells.
std::string DescribeProcess(const std::filesystem::path& root, pid_t pid);

// Returns how long these CPUs have been busy since boot, or taken by the hypervisor.
std::optional<double> BusySeconds(const std::filesystem::path& root,
                                  const std::vector<uint32_t>& cpus);
// Returns how long processes have run on any CPU since boot. Interrupts do not count, since they
// may be for our own traffic.
std::optional<double> NodeBusySeconds(const std::filesystem::path& root);

}  // namespace trainbench::telemetry
