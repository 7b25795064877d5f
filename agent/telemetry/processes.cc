#include "agent/telemetry/processes.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "agent/telemetry/kernel_files.h"
#include "common/base/files.h"
#include "common/base/text.h"

namespace trainbench::telemetry {
namespace {

namespace fs = std::filesystem;

struct Stat {
  uint64_t parent;
  uint64_t ticks;
  uint64_t start_time;
  bool stopped;
};

std::optional<Stat> ReadStat(const fs::path& process) {
  // The name, field 2, may hold spaces and brackets.
  const std::string line = ReadTrimmed(process / "stat");
  const size_t name_end = line.rfind(") ");
  if (name_end == std::string::npos) return std::nullopt;
  const std::vector<std::string> fields = Split(line.substr(name_end + 2), ' ');
  if (fields.size() < 20) return std::nullopt;
  const auto field = [&](int number) {
    return ParseNumber<uint64_t>(fields[number - 3]).value_or(0);
  };
  return Stat{.parent = field(4),
              .ticks = field(14) + field(15) + field(16) + field(17),
              .start_time = field(22),
              .stopped = fields[0] == "T"};
}

std::vector<std::string> Children(const fs::path& proc, const std::string& pid) {
  std::vector<std::string> children;
  bool listed = false;
  for (const fs::path& thread : ListFolder(proc / pid / "task")) {
    const auto list = ReadFile(thread / "children");
    listed = listed || list;
    for (const std::string& child : Split(Trim(list.value_or("")), ' ')) {
      if (!child.empty()) children.push_back(child);
    }
  }
  if (listed) return children;
  // Kernels without CONFIG_PROC_CHILDREN leave only the slow way.
  for (const fs::path& process : ListFolder(proc)) {
    if (!ParseNumber<pid_t>(process.filename().string())) continue;
    const auto stat = ReadStat(process);
    if (stat && std::to_string(stat->parent) == pid) children.push_back(process.filename());
  }
  return children;
}

enum CpuColumn { kUser, kNice, kSystem, kIrq = 5, kSoftIrq, kSteal };

std::optional<double> SumCpuTimes(const fs::path& root, const Words& rows,
                                  const std::vector<size_t>& columns) {
  const std::string text = ReadTrimmed(root / "proc/stat");
  uint64_t ticks = 0;
  for (const std::string& row : rows) {
    const Words times = Split(Field(text, row), ' ');
    if (times.size() <= columns.back()) return std::nullopt;
    for (const size_t i : columns) ticks += ParseNumber<uint64_t>(times[i]).value_or(0);
  }
  return static_cast<double>(ticks) / sysconf(_SC_CLK_TCK);
}

}  // namespace

ProcessTree::ProcessTree(const fs::path& root, pid_t pid) : proc_(root / "proc"), pid_(pid) {
  if (const auto stat = ReadStat(proc_ / std::to_string(pid))) start_time_ = stat->start_time;
}

std::optional<ProcessUse> ProcessTree::Read() const {
  ProcessUse use;
  std::vector<std::string> pids = {std::to_string(pid_)};
  for (size_t i = 0; i < pids.size(); ++i) {
    const auto stat = ReadStat(proc_ / pids[i]);
    if (i == 0 && (!stat || stat->start_time != start_time_)) return std::nullopt;
    if (!stat) continue;
    use.cpu_seconds += static_cast<double>(stat->ticks) / sysconf(_SC_CLK_TCK);
    use.folders.push_back(proc_ / pids[i]);
    if (stat->stopped) use.stopped.insert(pids[i]);
    for (const std::string& child : Children(proc_, pids[i])) {
      if (std::ranges::count(pids, child) == 0) pids.push_back(child);
    }
  }
  return use;
}

bool DescendsFrom(const fs::path& root, pid_t pid, pid_t ancestor) {
  while (pid > 0 && pid != ancestor) {
    const auto stat = ReadStat(root / "proc" / std::to_string(pid));
    pid = stat ? static_cast<pid_t>(stat->parent) : 0;
  }
  return pid == ancestor;
}

// The arguments are left out, since they may hold another user's secrets.
std::string DescribeProcess(const fs::path& root, pid_t pid) {
  const std::string status = ReadTrimmed(root / "proc" / std::to_string(pid) / "status");
  std::string text = Concat("process ", pid);
  const auto user = ParseNumber<uid_t>(Split(Field(status, "Uid"), '\t')[0]);
  if (!user) return text;
  passwd entry{}, *found = nullptr;
  std::array<char, 4096> buffer{};
  getpwuid_r(*user, &entry, buffer.data(), buffer.size(), &found);
  return ValidUtf8(Concat(text, " (", Field(status, "Name"), ") of ",
                          found ? std::string(found->pw_name) : Concat("user ", *user)));
}

std::optional<double> BusySeconds(const fs::path& root, const std::vector<uint32_t>& cpus) {
  Words rows;
  for (const uint32_t cpu : cpus) rows.push_back(Concat("cpu", cpu));
  return SumCpuTimes(root, rows, {kUser, kNice, kSystem, kIrq, kSoftIrq, kSteal});
}

std::optional<double> NodeBusySeconds(const fs::path& root) {
  return SumCpuTimes(root, {"cpu"}, {kUser, kNice, kSystem});
}

}  // namespace trainbench::telemetry
