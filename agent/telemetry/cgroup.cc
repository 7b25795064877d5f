#include "agent/telemetry/cgroup.h"

#include <algorithm>

#include "agent/telemetry/kernel_files.h"
#include "common/base/text.h"

namespace trainbench::telemetry {
namespace {

namespace fs = std::filesystem;

struct Cgroup {
  bool version1 = false;
  // The group comes first, and then its ancestors. A container may see only the last ones.
  std::vector<fs::path> folders;
};

// Version 1 wins where it has the controller. An empty controller asks for version 2.
Cgroup FindCgroup(const fs::path& root, const std::string& controller,
                  const std::string& process = "self") {
  Cgroup cgroup;
  std::optional<fs::path> group;
  fs::path mount = root / "sys/fs/cgroup";
  for (const std::string& line : Split(ReadTrimmed(root / "proc" / process / "cgroup"), '\n')) {
    const Words parts = Split(line, ':');
    if (parts.size() < 3) continue;
    cgroup.version1 = !parts[1].empty() && std::ranges::count(Split(parts[1], ','), controller) > 0;
    if (cgroup.version1 || parts[1].empty()) {
      group = line.substr(parts[0].size() + parts[1].size() + 2);
    }
    if (!cgroup.version1) continue;
    // Controllers that are mounted together have a link each, or only their joint folder.
    std::error_code ignored;
    mount /= fs::exists(mount / controller, ignored) ? controller : parts[1];
    break;
  }
  if (!group) return cgroup;
  for (fs::path below = group->relative_path(); !below.empty(); below = below.parent_path()) {
    cgroup.folders.push_back(mount / below);
  }
  cgroup.folders.push_back(mount);
  return cgroup;
}

template <typename Number>
void LowerTo(std::optional<Number>& least, std::optional<Number> limit) {
  if (limit && (!least || *limit < *least)) least = limit;
}

}  // namespace

std::optional<uint64_t> CgroupMemoryBytes(const fs::path& root) {
  std::optional<uint64_t> least;
  const Cgroup cgroup = FindCgroup(root, "memory");
  for (const fs::path& folder : cgroup.folders) {
    LowerTo(least, cgroup.version1 ? NumberField(ReadTrimmed(folder / "memory.stat"),
                                                 "hierarchical_memory_limit")
                                   : ReadNumber(folder / "memory.max"));
  }
  return least;
}

std::optional<double> CgroupCpuQuota(const fs::path& root) {
  std::optional<double> least;
  const Cgroup cgroup = FindCgroup(root, "cpu");
  for (const fs::path& folder : cgroup.folders) {
    const Words fields = cgroup.version1 ? Words{ReadTrimmed(folder / "cpu.cfs_quota_us"),
                                                 ReadTrimmed(folder / "cpu.cfs_period_us")}
                                         : Split(ReadTrimmed(folder / "cpu.max"), ' ');
    // Without a limit the quota is "max" or -1.
    const auto quota = ParseNumber<uint64_t>(fields.front());
    const auto period = ParseNumber<uint64_t>(fields.back());
    if (quota > 0U && period > 0U) LowerTo(least, std::optional(1.0 * *quota / *period));
  }
  return least;
}

std::optional<uint64_t> OomKills(const fs::path& root) {
  const Cgroup cgroup = FindCgroup(root, "memory");
  const char* file = cgroup.version1 ? "memory.oom_control" : "memory.events";
  for (const fs::path& folder : cgroup.folders) {
    if (const auto kills = NumberField(ReadTrimmed(folder / file), "oom_kill")) return kills;
  }
  return std::nullopt;
}

bool IsFrozen(const fs::path& root, pid_t pid) {
  const std::string process = std::to_string(pid);
  const Cgroup old = FindCgroup(root, "freezer", process);
  if (old.version1 && ReadTrimmed(old.folders.front() / "freezer.state") == "FROZEN") return true;
  const Cgroup unified = old.version1 ? FindCgroup(root, "", process) : old;
  return !unified.folders.empty() &&
         NumberField(ReadTrimmed(unified.folders.front() / "cgroup.events"), "frozen") == 1U;
}

}  // namespace trainbench::telemetry
