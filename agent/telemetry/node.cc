#include "agent/telemetry/node.h"

#include <sched.h>
#include <sys/utsname.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "agent/telemetry/kernel_files.h"
#include "agent/telemetry/nvml.h"
#include "common/core/error.h"
#include "common/core/files.h"
#include "common/core/text.h"

namespace trainbench::telemetry {
namespace {

namespace fs = std::filesystem;

// Nothing for 0, which to Slurm means "all there is".
std::optional<uint64_t> SlurmNumber(const char* name) {
  const auto number = ParseNumber<uint64_t>(Environment(name).value_or(""));
  return number == 0U ? std::nullopt : number;
}

std::vector<uint32_t> AllowedCpus() {
  std::array<cpu_set_t, 16> mask{};  // One cpu_set_t ends at 1,024 CPUs.
  if (sched_getaffinity(0, sizeof mask, mask.data()) != 0) throw SystemError("read the CPU mask");
  const uint64_t most = SlurmNumber("SLURM_CPUS_PER_TASK").value_or(UINT64_MAX);
  std::vector<uint32_t> cpus;
  for (uint32_t cpu = 0; cpu < 8 * sizeof mask && cpus.size() < most; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof mask, mask.data())) cpus.push_back(cpu);
  }
  return cpus;
}

struct MemoryCgroup {
  bool version1 = false;
  // Our group, then its ancestors. A container may see only the last ones.
  std::vector<fs::path> folders;
};

MemoryCgroup FindMemoryCgroup(const System& system) {
  MemoryCgroup cgroup;
  std::optional<fs::path> group;
  for (const std::string& line : Split(ReadTrimmed(system.root / "proc/self/cgroup"), '\n')) {
    const std::vector<std::string> parts = Split(line, ':');
    if (parts.size() < 3) continue;
    cgroup.version1 = std::ranges::count(Split(parts[1], ','), "memory") > 0;
    if (cgroup.version1 || parts[1].empty()) {
      group = line.substr(parts[0].size() + parts[1].size() + 2);
    }
    if (cgroup.version1) break;
  }
  if (!group) return cgroup;
  const fs::path mount = system.root / (cgroup.version1 ? "sys/fs/cgroup/memory" : "sys/fs/cgroup");
  for (fs::path below = group->relative_path(); !below.empty(); below = below.parent_path()) {
    cgroup.folders.push_back(mount / below);
  }
  cgroup.folders.push_back(mount);
  return cgroup;
}

uint64_t MemoryLimit(const System& system, uint64_t cpus) {
  std::optional<uint64_t> least;
  const auto lower_to = [&](std::optional<uint64_t> limit) {
    if (limit && (!least || *limit < *least)) least = limit;
  };
  lower_to(NumberField(ReadTrimmed(system.root / "proc/meminfo"), "MemTotal"));
  const MemoryCgroup cgroup = FindMemoryCgroup(system);
  for (const fs::path& folder : cgroup.folders) {
    lower_to(cgroup.version1
                 ? NumberField(ReadTrimmed(folder / "memory.stat"), "hierarchical_memory_limit")
                 : ReadNumber(folder / "memory.max"));
  }
  if (const auto mebibytes = SlurmNumber("SLURM_MEM_PER_NODE")) lower_to(*mebibytes << 20);
  if (const auto mebibytes = SlurmNumber("SLURM_MEM_PER_CPU")) lower_to(*mebibytes * cpus << 20);
  return least.value_or(0);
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
  for (const uint32_t cpu : AllowedCpus()) node.add_cpus(cpu);
  node.set_memory_bytes(MemoryLimit(system, node.cpus_size()));
  if (utsname names{}; uname(&names) == 0) node.set_kernel(names.release);
  AddGpus(system, node);
  return node;
}

std::optional<uint64_t> OomKills(const System& system) {
  const MemoryCgroup cgroup = FindMemoryCgroup(system);
  const char* file = cgroup.version1 ? "memory.oom_control" : "memory.events";
  for (const fs::path& folder : cgroup.folders) {
    if (const auto kills = NumberField(ReadTrimmed(folder / file), "oom_kill")) return kills;
  }
  return std::nullopt;
}

}  // namespace trainbench::telemetry
