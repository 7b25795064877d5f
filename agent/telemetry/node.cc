#include "agent/telemetry/node.h"

#include <sys/utsname.h>

#include <algorithm>
#include <cmath>

#include "agent/telemetry/cgroup.h"
#include "agent/telemetry/firmware.h"
#include "agent/telemetry/kernel_files.h"
#include "agent/telemetry/placement.h"
#include "agent/telemetry/ports.h"
#include "common/base/text.h"

namespace trainbench::telemetry {
namespace {

// Returns nothing for 0, which to Slurm means "all there is".
std::optional<uint64_t> SlurmNumber(const char* name) {
  const auto number = ParseNumber<uint64_t>(Environment(name).value_or(""));
  return number == 0U ? std::nullopt : number;
}

// Where Slurm binds nothing, the mask is wider than the job.
std::optional<size_t> SlurmCores() {
  const auto cpus = SlurmNumber("SLURM_CPUS_PER_TASK");
  if (!cpus) return std::nullopt;
  return std::max<size_t>(1, *cpus / SlurmNumber("TRAINBENCH_JOB_CPUS_PER_CORE").value_or(1));
}

// The node's GPUs must be known already, since the cores should lie near them.
void AddCpus(const System& system, v1::Node& node) {
  const std::optional<size_t> booked = SlurmCores();
  const Topology topology(/*with_pci=*/booked && !node.gpus().empty());
  std::vector<Core> cores = topology.CoresOf(system.allowed_cpus());
  if (booked) cores = ChooseCores(topology, cores, node, *booked);
  for (const Core& core : cores) {
    node.mutable_cpus()->Add(core.cpus.begin(), core.cpus.end());
    node.mutable_sibling_cpus()->Add(core.forbidden.begin(), core.forbidden.end());
  }
  std::ranges::sort(*node.mutable_cpus());

  uint32_t threads = node.cpus_size();
  if (const auto quota = CgroupCpuQuota(system.root); quota && *quota < threads) {
    node.set_cpu_quota(*quota);
    // One thread more than the quota would have all of them throttled.
    threads = std::max(1.0, std::floor(*quota));
  }
  node.set_hardware_threads(threads);
  node.set_cores(std::min<uint32_t>(threads, cores.size()));
  const uint32_t fast = std::ranges::count(cores, false, &Core::slow);
  node.set_slow_cores(node.cores() - std::min(node.cores(), fast));
}

uint64_t MemoryLimit(const System& system, std::optional<uint64_t> installed, uint64_t cpus) {
  uint64_t least = UINT64_MAX;
  const auto lower_to = [&](std::optional<uint64_t> limit) {
    least = std::min(least, limit.value_or(least));
  };
  lower_to(installed);
  lower_to(CgroupMemoryBytes(system.root));
  if (const auto mebibytes = SlurmNumber("SLURM_MEM_PER_NODE")) lower_to(*mebibytes << 20);
  if (const auto mebibytes = SlurmNumber("SLURM_MEM_PER_CPU")) {
    lower_to(*mebibytes * SlurmNumber("SLURM_CPUS_PER_TASK").value_or(cpus) << 20);
  }
  return least == UINT64_MAX ? 0 : least;
}

std::string CpuModel(const System& system) {
  const std::string info = ReadTrimmed(system.root / "proc/cpuinfo");
  if (const auto name = Field(info, "model name"); !name.empty()) return ValidUtf8(name);
  if (const auto part = Field(info, "CPU part"); !part.empty()) {
    return Concat("Arm ", Field(info, "CPU implementer"), " part ", part);
  }
  return "unknown CPU";
}

}  // namespace

v1::Node DescribeNode(const System& system) {
  v1::Node node;
  node.set_host(HostName());
  node.set_boot_id(ReadTrimmed(system.root / "proc/sys/kernel/random/boot_id"));
  node.set_cpu_model(CpuModel(system));
  if (utsname names{}; uname(&names) == 0) node.set_kernel(names.release);
  system.gpus->AddGpus(node);
  AddCpus(system, node);
  const auto installed = NumberField(ReadTrimmed(system.root / "proc/meminfo"), "MemTotal");
  node.set_memory_bytes(MemoryLimit(system, installed, node.cpus_size()));
  node.set_machine_memory_bytes(installed.value_or(0));
  AddFirmware(system.root, node);
  double gigabits = 0;
  for (const Port& port : ReadPorts(system.root)) gigabits += port.IsActive() ? port.gigabits : 0;
  node.set_rdma_megabits_per_s(std::lround(gigabits * 1000));
  return node;
}

}  // namespace trainbench::telemetry
