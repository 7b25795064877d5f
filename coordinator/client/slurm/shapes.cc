#include "coordinator/client/slurm/shapes.h"

#include <algorithm>
#include <cmath>

#include "common/base/error.h"
#include "common/base/text.h"

namespace trainbench::slurm {
namespace {

// Some sites keep memory from jobs by rules that Slurm's commands do not show.
constexpr double kMemoryShare = 0.9;
constexpr uint32_t kLeastMinutes = 10;

// What a node offers, in the unit in which a job with these settings counts CPUs.
struct Capacity {
  Capacity(const Node& node, const JobSettings& settings) {
    const std::string hint = settings.SbatchValue("--hint").value_or("multithread");
    const bool one_thread =
        hint != "multithread" || settings.SbatchValue("--threads-per-core") == "1";
    const uint32_t unit = one_thread ? node.cpus_per_core : 1;
    const uint32_t allowed = std::min(node.cpus, node.most_cpus.value_or(kAll));
    per_core = node.cpus_per_core / unit;
    all = std::max(1U, node.cpus / unit);
    cpus = WholeCores(allowed / unit);
    memory_mib = std::min(node.memory_mib, node.most_memory_mib.value_or(UINT64_MAX));
    if (node.most_memory_per_cpu_mib) {
      memory_per_cpu_mib = *node.most_memory_per_cpu_mib;
      memory_mib = std::min(memory_mib, memory_per_cpu_mib * settings.cpus.value_or(cpus));
    }
  }

  uint32_t WholeCores(uint32_t count) const { return std::max(1U, count / per_core) * per_core; }

  uint32_t per_core;
  uint32_t all;
  // One job can have at most this much.
  uint32_t cpus;
  double memory_mib;
  double memory_per_cpu_mib = HUGE_VAL;
};

uint32_t NeededCpus(const Node& node, const Capacity& capacity, const Needs& needs) {
  const uint32_t for_threads =
      (needs.hardware_threads + node.threads_per_core - 1) / node.threads_per_core;
  return std::max({1U, needs.cores, for_threads}) * capacity.per_core;
}

void SetTime(JobShape& job, const Node& node, const Needs& needs) {
  if (node.most_minutes && needs.longest_run_s >= 60.0 * *node.most_minutes) {
    throw InputError(
        Concat("partition ", job.partition, " allows ", FormatMinutes(*node.most_minutes),
               " at most, which one run would outlast"),
        "lower --seconds, or choose another partition");
  }
  if (job.settings.minutes) {
    if (job.settings.minutes <= node.most_minutes.value_or(kAll)) return;
    throw InputError(Concat("partition ", job.partition, " allows ",
                            FormatMinutes(*node.most_minutes), " at most"),
                     "lower --time");
  }
  const uint32_t cores = std::max(1U, *job.settings.cpus / job.cpus_per_core);
  const double minutes = 5 * std::ceil(needs.seconds(cores, job.gpus) / 300);
  job.settings.minutes = std::min<double>(std::max<double>(minutes, kLeastMinutes),
                                          node.most_minutes.value_or(7 * 24 * 60));
}

void DescribeCpus(JobShape& job, const Nodes& nodes) {
  job.node_cpus = std::ranges::max(nodes, {}, &Node::cpus).cpus;
  const auto per_core = [&](const Node& node) { return Capacity(node, job.settings).per_core; };
  job.cpus_per_core = per_core(std::ranges::min(nodes, {}, per_core));
}

bool UserChoseMemory(const JobSettings& settings) {
  return settings.memory_mib || settings.SbatchValue("--mem-per-cpu") ||
         settings.SbatchValue("--mem-per-gpu");
}

}  // namespace

std::string JobShape::Label() const {
  if (!node.empty()) return (nodes > 1 ? "nodes " : "node ") + node;
  return Concat(partition, gpu_type.empty() || gpu_type == kAnyGpu ? "" : ":" + gpu_type,
                settings.constraint.empty() ? "" : " (" + settings.constraint + ")");
}

std::string JobShape::Describe() const {
  Words parts = {Counted(nodes, "node") + " with " + Counted(*settings.cpus, "CPU")};
  if (gpus > 0) parts.push_back(Counted(gpus, "GPU"));
  if (settings.memory_mib > 0U) parts.push_back(FormatBytes(*settings.memory_mib << 20));
  parts.push_back("for up to " + FormatMinutes(*settings.minutes));
  if (!node.empty()) parts.push_back("in partition " + partition);
  if (!exclude.empty()) parts.push_back("not on " + exclude);
  if (!settings.account.empty()) parts.push_back("account " + settings.account);
  if (!settings.qos.empty()) parts.push_back("QOS " + settings.qos);
  parts.insert(parts.end(), settings.sbatch.begin(), settings.sbatch.end());
  return Join(parts, ", ");
}

uint32_t GpuCount(const GpuCounts& gpus, const std::string& type) {
  uint32_t count = 0;
  for (const auto& [own, number] : gpus) count += type == kAnyGpu || own == type ? number : 0;
  return count;
}

bool HasEnoughCpus(const Node& node, const JobSettings& settings, const Needs& needs) {
  const Capacity capacity(node, settings);
  return capacity.cpus >= settings.cpus.value_or(NeededCpus(node, capacity, needs));
}

JobShape Sized(JobShape job, Nodes nodes, const Needs& needs) {
  const JobSettings chosen = job.settings;
  const bool chooses_memory = !UserChoseMemory(chosen);
  DescribeCpus(job, nodes);
  // Work that no node holds gets the most there is, so that its failure is the hardware's.
  const auto most_memory = [&](const Node& node) { return Capacity(node, chosen).memory_mib; };
  std::ranges::sort(nodes, std::greater(), most_memory);
  const double largest_mib = most_memory(nodes.at(job.nodes - 1));
  job.kind_nodes = nodes.size();
  job.kind_memory_mib = chosen.memory_mib > 0 ? *chosen.memory_mib : most_memory(nodes.back());
  const double needed_mib =
      chooses_memory ? std::min(std::ceil(needs.memory_mib(job.gpus)), largest_mib) : 0;
  std::erase_if(nodes, [&](const Node& node) { return most_memory(node) < needed_mib; });

  uint32_t cpus = kAll;
  double memory_mib = HUGE_VAL;
  for (const Node& node : nodes) {
    const Capacity capacity(node, chosen);
    const double gpu_share = job.gpus == 0 ? 0 : 1.0 * job.gpus / GpuCount(node.gpus);
    const double share = job.gpus > 0 ? gpu_share : needs.all_cores ? 1 : 0;
    // Under MaxMemPerCPU, Slurm would otherwise add these CPUs by itself.
    const double for_memory = std::ceil(needed_mib / capacity.memory_per_cpu_mib);
    const uint32_t own = chosen.cpus.value_or(
        std::min(capacity.cpus, std::max({capacity.WholeCores(share * capacity.all),
                                          capacity.WholeCores(for_memory + capacity.per_core - 1),
                                          NeededCpus(node, capacity, needs)})));
    cpus = std::min(cpus, own);
    const double part = chosen.SbatchValue("--exclusive") == "" ? 1
                        : job.gpus > 0 ? gpu_share
                                       : std::min(1.0, 1.0 * own / capacity.all);
    memory_mib = std::min({memory_mib, std::max(needed_mib, kMemoryShare * part * node.memory_mib),
                           capacity.memory_mib, capacity.memory_per_cpu_mib * own});
  }
  job.settings.cpus = cpus;
  // Where Slurm does not count memory, nodes have 1 MiB.
  if (chooses_memory && largest_mib > 1) {
    job.settings.memory_mib = std::max(1.0, memory_mib);
    job.memory_is_estimated = *job.settings.memory_mib < largest_mib;
  }
  SetTime(job, nodes.front(), needs);
  return job;
}

JobShape WholeNode(const Node& node, const JobSettings& settings, const Needs& needs) {
  const Capacity capacity(node, settings);
  JobShape job{.partition = node.partition,
               .gpu_type = node.gpus.empty() ? "" : kAnyGpu,
               .gpus = GpuCount(node.gpus),
               .node = node.name,
               .exclusive = node.most_cpus.value_or(kAll) >= node.cpus,
               .settings = settings};
  job.settings.cpus = settings.cpus.value_or(capacity.cpus);
  if (!UserChoseMemory(settings)) {
    job.settings.memory_mib = capacity.memory_mib < node.memory_mib ? capacity.memory_mib : 0;
  }
  DescribeCpus(job, {node});
  SetTime(job, node, needs);
  return job;
}

}  // namespace trainbench::slurm
