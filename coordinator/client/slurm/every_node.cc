#include "coordinator/client/slurm/every_node.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/base/ranges.h"
#include "coordinator/client/slurm/kinds.h"
#include "coordinator/scheduler/teams.h"

namespace trainbench::slurm {
namespace {

void LeaveOut(const Nodes& nodes, const std::string& why, Plan& plan) {
  if (!nodes.empty()) plan.left_out.push_back(HostList(Mapped(nodes, &Node::name)) + ": " + why);
}

void Keep(Nodes& nodes, const auto& keep, const std::string& why_not, Plan& plan) {
  LeaveOut(Filtered(nodes, std::not_fn(keep)), why_not, plan);
  nodes = Filtered(nodes, keep);
}

JobShape JobOn(const Nodes& team, const JobSettings& settings, const Needs& needs) {
  JobShape job = WholeNode(std::ranges::min(team, {}, &Node::cpus), settings, needs);
  for (const Node& node : team) job.gpus = std::min(job.gpus, GpuCount(node.gpus));
  job.nodes = team.size();
  job.node = Join(Mapped(team, &Node::name), ",");
  if (settings.cpus) job.gpus = std::min(job.gpus, needs.gpus);
  if (job.gpus == 0) job.gpu_type.clear();
  if (!settings.cpus) return job;
  job.exclusive = false;
  job.settings = settings;
  return Sized(job, team, needs);
}

}  // namespace

Plan PlanEveryNode(const Nodes& nodes, const Needs& needs, const SiteFile& site,
                   const std::function<bool(const JobShape&)>& accepts) {
  Plan plan = PlanNodeJobs(nodes, needs, site, accepts);
  std::map<std::string, std::string> partitions;
  for (const JobShape& job : std::exchange(plan.jobs, {})) partitions[job.node] = job.partition;
  Nodes able;
  for (const Node& node : nodes) {
    const auto chosen = partitions.find(node.name);
    if (chosen == partitions.end() || chosen->second != node.partition) continue;
    able.push_back(node);
    partitions.erase(chosen);
  }

  const uint32_t gpus = needs.gpus == kAll ? 1 : needs.gpus;
  const auto has_gpus = [&](const Node& node) {
    return GpuCount(node.gpus) >= gpus || (node.gpus.empty() && !needs.only_gpus);
  };
  Keep(able, has_gpus, gpus == 1 ? "no GPU" : Concat("fewer than ", gpus, " GPUs"), plan);
  const auto has_cpus = [&](const Node& node) {
    return HasEnoughCpus(node, site.SettingsOf(node.partition), needs);
  };
  Keep(able, has_cpus, "too few CPUs", plan);

  std::map<std::string, Nodes> by_partition;
  for (const Node& node : able) by_partition[node.partition].push_back(node);
  const uint32_t size = *needs.node_counts.rbegin();
  for (const auto& [partition, own] : by_partition) {
    for (const Nodes& kind : KindCriteria().GroupForJobs(own, size)) {
      if (kind.size() < size) {
        LeaveOut(kind, Concat("fewer than ", size, " nodes of this kind"), plan);
        continue;
      }
      for (const Nodes& team : scheduler::Teams(kind, size))
        plan.jobs.push_back(JobOn(team, site.SettingsOf(partition), needs));
    }
  }
  if (!plan.jobs.empty()) return plan;
  throw InputError("no node can run this (" + Join(plan.left_out, "; ") + ")",
                   "ask for fewer nodes, GPUs or CPUs, or name other nodes");
}

}  // namespace trainbench::slurm
