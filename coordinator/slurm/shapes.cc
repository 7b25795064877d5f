#include "coordinator/slurm/shapes.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "common/core/error.h"
#include "common/core/text.h"
#include "coordinator/slurm/notation.h"

namespace trainbench::slurm {
namespace {

using Nodes = std::vector<Node>;

// Many sites keep some of a node's memory from jobs, and sinfo does not say how much.
constexpr double kMemoryShare = 0.9;
constexpr uint32_t kLeastMinutes = 10;

uint32_t GpuCount(const Node& node, const std::string& type) {
  uint32_t count = 0;
  for (const auto& [own, number] : node.gpus) count += type == kAnyGpu || own == type ? number : 0;
  return count;
}

uint32_t AllowedCpus(const Node& node) {
  return std::min(node.cpus, node.most_cpus.value_or(kAll));
}

Nodes Filtered(Nodes nodes, const auto& keep) {
  std::erase_if(nodes, [&](const Node& node) { return !keep(node); });
  return nodes;
}

Words GpuTypes(const Nodes& nodes) {
  std::set<std::string> types;
  for (const Node& node : nodes) {
    for (const auto& [type, count] : node.gpus) types.insert(type);
  }
  return {types.begin(), types.end()};
}

// The nodes of "PARTITION" or "PARTITION:GPU_TYPE".
struct Selection {
  Selection(const std::string& word, const Nodes& cluster) {
    const size_t colon = word.find(':');
    partition = word.substr(0, colon);
    nodes = Filtered(cluster, [&](const Node& node) { return node.partition == partition; });
    if (nodes.empty()) {
      std::set<std::string> known;
      for (const Node& node : cluster) known.insert(node.partition);
      throw UnknownNameError("partition", partition, {known.begin(), known.end()});
    }
    if (colon == std::string::npos) return;
    const Words types = GpuTypes(nodes);
    if (types.empty()) {
      throw InputError("partition " + partition + " has no GPUs", "name it without a GPU type");
    }
    const auto found = std::ranges::find(types, Lowercase(word.substr(colon + 1)), Lowercase);
    if (found == types.end()) throw UnknownNameError("GPU type", word.substr(colon + 1), types);
    gpu_type = *found;
    nodes = Filtered(nodes, [&](const Node& node) { return node.gpus.contains(gpu_type); });
  }

  std::string partition;
  std::string gpu_type;
  Nodes nodes;
};

void SetTime(JobShape& job, const Node& node, const Needs& needs) {
  if (job.settings.minutes) {
    if (job.settings.minutes <= node.most_minutes.value_or(kAll)) return;
    throw InputError(Concat("partition ", job.partition, " allows ",
                            FormatMinutes(*node.most_minutes), " at most"),
                     "lower --time");
  }
  const double minutes = 5 * std::ceil(needs.seconds(*job.settings.cpus, job.gpus) / 300);
  job.settings.minutes = std::min<double>(std::max<double>(minutes, kLeastMinutes),
                                          node.most_minutes.value_or(7 * 24 * 60));
}

// Small enough for each of `nodes`, so that any of them can start it.
JobShape Shape(JobShape job, Nodes nodes, const Needs& needs) {
  job.nodes = needs.nodes;
  if (!job.gpu_type.empty()) {
    const auto count = [&](const Node& node) { return GpuCount(node, job.gpu_type); };
    job.gpus =
        needs.gpus == kAll ? count(std::ranges::max(nodes, {}, count)) : std::max(1U, needs.gpus);
    nodes = Filtered(nodes, [&](const Node& node) { return count(node) >= job.gpus; });
  }
  if (nodes.size() < job.nodes) {
    throw InputError(
        Concat(job.Label(), " has ", nodes.size(), nodes.size() == 1 ? " node" : " nodes",
               job.gpus > 1 ? Concat(" with ", job.gpus, " GPUs") : "", ", and a job needs ",
               job.nodes),
        "ask for fewer nodes or GPUs, or name other partitions or GPU types");
  }
  const uint32_t least = job.settings.cpus.value_or(needs.threads);
  const Nodes large = Filtered(nodes, [&](const Node& node) { return AllowedCpus(node) >= least; });
  if (large.size() >= job.nodes) nodes = large;

  uint32_t cpus = kAll;
  double memory_mib = HUGE_VAL;
  for (const Node& node : nodes) {
    const double gpu_share = job.gpus == 0 ? 0 : 1.0 * job.gpus / GpuCount(node, kAnyGpu);
    const uint32_t share = job.gpus > 0 ? gpu_share * node.cpus : needs.all_threads ? node.cpus : 0;
    const uint32_t own = job.settings.cpus.value_or(
        std::min(std::max({1U, share, needs.threads}), AllowedCpus(node)));
    cpus = std::min(cpus, own);
    const double part = job.gpus > 0 ? gpu_share : std::min(1.0, 1.0 * own / node.cpus);
    memory_mib = std::min(memory_mib, kMemoryShare * part * node.memory_mib);
  }
  job.settings.cpus = cpus;
  // Where Slurm does not count memory, nodes have 1 MiB.
  if (!job.settings.memory_mib && memory_mib >= 1) job.settings.memory_mib = memory_mib;
  SetTime(job, nodes.front(), needs);
  return job;
}

}  // namespace

std::string JobShape::Label() const {
  if (!node.empty()) return "node " + node;
  return partition + (gpu_type.empty() || gpu_type == kAnyGpu ? "" : ":" + gpu_type);
}

Shapes ShapePartitionJobs(const Words& partitions, const Nodes& cluster, const Needs& needs,
                          const SiteFile& site, const JobSettings& chosen) {
  Shapes shapes;
  std::set<std::pair<std::string, std::string>> done;
  for (const std::string& word : partitions) {
    const Selection selection(word, cluster);
    Words types = {selection.gpu_type};
    if (types[0].empty() && needs.gpus > 0 && !GpuTypes(selection.nodes).empty()) {
      types = GpuTypes(selection.nodes);
    }
    if (types[0].empty() && needs.only_gpus) {
      throw InputError("partition " + word + " has no GPUs",
                       "leave it out, or do not ask for them");
    }
    for (const std::string& type : types) {
      if (!done.emplace(selection.partition, type).second) continue;
      const JobShape job{.partition = selection.partition,
                         .gpu_type = type,
                         .settings = site.SettingsOf(selection.partition).With(chosen)};
      const Nodes nodes = Filtered(selection.nodes, [&](const Node& node) {
        return type.empty() || node.gpus.contains(type);
      });
      // What the user named is worth waiting for; one of several types is not.
      if (types.size() > 1 && std::ranges::none_of(nodes, &Node::usable) &&
          std::ranges::any_of(selection.nodes,
                              [](auto& n) { return n.usable && !n.gpus.empty(); })) {
        shapes.left_out.push_back(job.Label() + ", since all of its nodes are down or drained");
      } else {
        shapes.jobs.push_back(Shape(job, nodes, needs));
      }
    }
  }
  return shapes;
}

Shapes ShapeNodeJobs(const Words& partitions, const Words& names, const Nodes& cluster,
                     const Needs& needs, const SiteFile& site, const JobSettings& chosen) {
  Nodes nodes;
  for (const std::string& word : partitions) {
    std::ranges::copy(Selection(word, cluster).nodes, std::back_inserter(nodes));
  }
  if (partitions.empty()) {
    nodes = cluster;
    std::ranges::stable_partition(nodes, &Node::in_default_partition);
  }
  for (const std::string& name : names) {
    if (std::ranges::count(nodes, name, &Node::name) > 0) continue;
    throw InputError(
        "there is no node " + name + (partitions.empty() ? "" : " in ") + Join(partitions, ","),
        "see `sinfo --Node`");
  }
  Shapes shapes;
  Words unusable;
  std::set<std::string> done;
  for (const Node& node : nodes) {
    if (!names.empty() && std::ranges::count(names, node.name) == 0) continue;
    if (!done.insert(node.name).second) continue;
    if (!node.usable) {
      unusable.push_back(node.name);
      continue;
    }
    JobShape job{.partition = node.partition,
                 .gpu_type = node.gpus.empty() ? "" : kAnyGpu,
                 .gpus = GpuCount(node, kAnyGpu),
                 .node = node.name,
                 .settings = JobSettings{.cpus = AllowedCpus(node), .memory_mib = 0}
                                 .With(site.SettingsOf(node.partition))
                                 .With(chosen)};
    SetTime(job, node, needs);
    shapes.jobs.push_back(std::move(job));
  }
  if (!unusable.empty()) shapes.left_out.push_back(HostList(unusable) + ": down or drained");
  if (shapes.jobs.empty())
    throw InputError("all of these nodes are down or drained", "see `sinfo -R`");
  return shapes;
}

}  // namespace trainbench::slurm
