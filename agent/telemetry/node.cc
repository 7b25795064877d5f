#include "agent/telemetry/node.h"

#include <sys/utsname.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "agent/telemetry/cgroup.h"
#include "agent/telemetry/kernel_files.h"
#include "agent/telemetry/nvml.h"
#include "agent/telemetry/placement.h"
#include "common/base/files.h"
#include "common/base/text.h"

namespace trainbench::telemetry {
namespace {

// Nothing for 0, which to Slurm means "all there is".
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

// After the GPUs, near which the cores should lie.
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

uint64_t MemoryLimit(const System& system, uint64_t cpus) {
  uint64_t least = UINT64_MAX;
  const auto lower_to = [&](std::optional<uint64_t> limit) {
    least = std::min(least, limit.value_or(least));
  };
  lower_to(NumberField(ReadTrimmed(system.root / "proc/meminfo"), "MemTotal"));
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

bool SeemsToHaveGpu(const System& system) {
  return ReadFile(system.root / "proc/driver/nvidia/version") ||
         std::ranges::any_of(ListFolder(system.root / "sys/bus/pci/devices"), [](const auto& slot) {
           return ReadTrimmed(slot / "vendor") == "0x10de" &&
                  ReadTrimmed(slot / "class").starts_with("0x03");
         });
}

// `entry` is an index, a UUID or the start of one.
Reading<GpuFacts> FindGpu(const Nvml& nvml, const std::vector<Reading<GpuFacts>>& all,
                          const std::string& entry) {
  if (entry.starts_with("MIG-")) return nvml.Gpu(entry);
  if (const auto index = ParseNumber<size_t>(entry); index && *index < all.size()) {
    return all[*index];
  }
  const auto matches = [&](const auto& gpu) {
    return entry.starts_with("GPU-") && gpu.value && gpu.value->uuid.starts_with(entry);
  };
  if (std::ranges::count_if(all, matches) == 1) return *std::ranges::find_if(all, matches);
  if (Reading<GpuFacts> part = nvml.Gpu(entry); part.value) return part;  // Of a divided GPU.
  return {.problem = Concat("CUDA_VISIBLE_DEVICES names '", ValidUtf8(entry),
                            "', which is not one of the ", all.size(), " GPUs here")};
}

// CUDA counts from the fastest GPU, and NVML and Slurm by PCI address. Among equals, both agree.
bool CudaCountsOtherwise(const std::vector<Reading<GpuFacts>>& all) {
  const auto is_whole = [](const auto& gpu) {
    return gpu.value && gpu.value->uuid.starts_with("GPU-");
  };
  return !Environment("SLURM_JOB_ID") && Environment("CUDA_DEVICE_ORDER") != "PCI_BUS_ID" &&
         std::ranges::all_of(all, is_whole) && std::ranges::any_of(all, [&](const auto& gpu) {
           return gpu.value->name != all[0].value->name;
         });
}

void AddGpus(const System& system, v1::Node& node) {
  const char* variable = std::getenv("CUDA_VISIBLE_DEVICES");
  const std::string_view visible = Trim(variable == nullptr ? "" : variable);
  const bool hidden = variable == nullptr
                          ? Environment("SLURM_JOB_ID").has_value()
                          : visible.empty() || visible.starts_with('-') || visible == "NoDevFiles";
  if (hidden) return;
  if (!system.nvml) {
    if (SeemsToHaveGpu(system)) node.set_gpu_problem(system.nvml_problem);
    return;
  }
  node.set_driver_version(system.nvml->DriverVersion());
  const std::vector<Reading<GpuFacts>> all = system.nvml->Gpus();
  std::vector<Reading<GpuFacts>> chosen = all;
  if (variable != nullptr) {
    chosen.clear();
    for (const std::string& entry : Split(visible, ',')) {
      if (entry.empty()) break;
      chosen.push_back(FindGpu(*system.nvml, all, std::string(Trim(entry))));
      if (!chosen.back().value) break;  // CUDA also stops at the first entry that it cannot use.
    }
  }
  const Words order = CudaCountsOtherwise(all) ? GpusInCudasOrder() : Words();
  for (size_t i = 0; i < order.size() && order.size() == chosen.size(); ++i) {
    chosen[i] = FindGpu(*system.nvml, all, order[i]);
  }
  for (const auto& [facts, problem] : chosen) {
    // NCCL refuses two ranks on one GPU, also in two of its MIG instances.
    const auto is_same = [&facts = facts](const v1::Gpu& gpu) {
      return gpu.uuid() == facts->uuid ||
             (facts->uuid.starts_with("MIG-") && gpu.pci_address() == facts->pci_address);
    };
    if (!facts) {
      node.set_gpu_problem(problem + "; see what nvidia-smi -L lists on this node");
    } else if (std::ranges::none_of(node.gpus(), is_same)) {
      v1::Gpu& gpu = *node.add_gpus();
      gpu.set_uuid(facts->uuid);
      gpu.set_name(facts->name);
      gpu.set_memory_bytes(facts->memory_bytes);
      gpu.set_pci_address(facts->pci_address);
    }
  }
}

}  // namespace

v1::Node DescribeNode(const System& system) {
  v1::Node node;
  node.set_host(HostName());
  node.set_boot_id(ReadTrimmed(system.root / "proc/sys/kernel/random/boot_id"));
  node.set_cpu_model(CpuModel(system));
  if (utsname names{}; uname(&names) == 0) node.set_kernel(names.release);
  AddGpus(system, node);
  AddCpus(system, node);
  node.set_memory_bytes(MemoryLimit(system, node.cpus_size()));
  return node;
}

}  // namespace trainbench::telemetry
