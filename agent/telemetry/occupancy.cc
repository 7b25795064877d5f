#include "agent/telemetry/occupancy.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "agent/telemetry/processes.h"
#include "common/base/ranges.h"
#include "common/base/text.h"

namespace trainbench::telemetry {
namespace {

using Processes = std::vector<GpuProcess>;

// A process that computes for this share of the time is in the way.
constexpr double kWorking = 0.03;
// A desktop keeps a GPU a little busy too, so more is needed to infer work that is not listed.
constexpr double kBusy = 0.5;

std::string DescribeAll(const System& system, const Processes& processes) {
  const auto describe = [&](const GpuProcess& it) { return DescribeProcess(system.root, it.pid); };
  return Join(Mapped(processes, describe), " and ");
}

struct Occupancy {
  std::string working;
  std::string idle;

  int Severity() const { return !working.empty() ? 2 : !idle.empty() ? 1 : 0; }
};

Occupancy ReadOccupancy(const System& system, const std::string& uuid) {
  const std::optional<Processes> all = system.gpus->Processes(uuid);
  if (!all) return {};
  const std::optional<double> whole = system.gpus->Utilisation(uuid).value;
  const Processes working = Filtered(*all, [&](const GpuProcess& process) {
    return process.utilisation.value_or(whole.value_or(1)) >= kWorking;
  });
  if (!working.empty()) return {.working = DescribeAll(system, working)};
  if (whole < kBusy) return {.idle = DescribeAll(system, *all)};
  if (!all->empty()) return {.working = DescribeAll(system, *all)};
  return {.working = Concat("a process that cannot be seen from here, for ",
                            std::lround(100 * *whole), " % of the time")};
}

}  // namespace

GpuChoice ChooseGpus(const System& system, const v1::Node& node, int ranks) {
  GpuChoice choice{.node = node};
  std::vector<Occupancy> use;
  Words busy;
  for (const v1::Gpu& gpu : node.gpus()) {
    const std::string& working = use.emplace_back(ReadOccupancy(system, gpu.uuid())).working;
    if (!working.empty()) busy.push_back(gpu.uuid() + " is in use by " + working);
  }
  auto& gpus = *choice.node.mutable_gpus();
  for (int rank = 0; rank < std::min(ranks, gpus.size()); ++rank) {
    // A case is one model of GPU, so no other may stand in.
    for (int other = ranks; other < gpus.size(); ++other) {
      if (gpus[other].name() != gpus[rank].name() || use[other].Severity() >= use[rank].Severity())
        continue;
      gpus.SwapElements(rank, other);
      std::swap(use[rank], use[other]);
    }
    if (!use[rank].working.empty()) choice.problem = Join(busy, ", ");
    if (!use[rank].idle.empty()) {
      choice.warnings.push_back(gpus[rank].uuid() + " is also open in " + use[rank].idle +
                                ", which is idle but takes some of its memory");
    }
  }
  return choice;
}

GpuWatch::GpuWatch(System system, std::string uuid)
    : system_(std::move(system)), uuid_(std::move(uuid)) {
  for (const GpuProcess& process : system_.gpus->Processes(uuid_).value_or(Processes())) {
    earlier_.insert(process.pid);
  }
}

std::string GpuWatch::Intruders() const {
  Processes others = system_.gpus->Processes(uuid_).value_or(Processes());
  // In a container the driver's ids may not be ours. The run itself is then one of the newcomers.
  const bool knows_own = std::erase_if(others, [&](const GpuProcess& process) {
                           return DescendsFrom(system_.root, process.pid, getpid());
                         }) > 0;
  std::erase_if(others, [&](const GpuProcess& process) {
    const bool is_new = !earlier_.contains(process.pid);
    if (is_new && !knows_own) return true;
    return process.utilisation ? *process.utilisation < kWorking : !is_new;
  });
  return DescribeAll(system_, others);
}

}  // namespace trainbench::telemetry
