#include "coordinator/client/slurm/existing_jobs.h"

#include <algorithm>
#include <cstdlib>

#include "common/base/error.h"
#include "common/protocol/connection.h"
#include "coordinator/client/analysis/record.h"
#include "coordinator/client/request/scripts.h"
#include "coordinator/client/slurm/cluster.h"
#include "coordinator/client/slurm/jobs.h"
#include "coordinator/client/slurm/needs.h"
#include "coordinator/client/slurm/own_jobs.h"
#include "coordinator/client/terminal/output.h"
#include "coordinator/store/job_queries.h"

namespace trainbench::cli {
namespace {

namespace fs = std::filesystem;
using slurm::JobShape;
using slurm::Purpose;

JobShape ShapeOf(const std::string& partition, uint32_t nodes,
                 const std::map<std::string, uint32_t>& gpus) {
  if (gpus.empty()) return {.partition = partition, .nodes = nodes};
  return {partition, gpus.begin()->first, nodes, gpus.begin()->second};
}

// False if every sweep names other partitions.
bool MayUse(const v1::CampaignRequest& request, const std::string& partition) {
  return std::ranges::any_of(request.sweeps(), [&](const v1::Sweep& sweep) {
    Words selectors(sweep.on().begin(), sweep.on().end());
    std::erase(selectors, "each");
    return selectors.empty() || std::ranges::any_of(selectors, [&](const std::string& selector) {
             return !selector.starts_with("partition=") || selector == "partition=" + partition;
           });
  });
}

// Those of any job, or of one. An empty id stands for the machines outside Slurm.
bool HasAgents(Client& client, const std::optional<std::string>& job_id = std::nullopt) {
  if (!fs::is_directory(client.Home())) return false;
  const Table jobs = client.Query(store::ServingJobs());
  return client.Live() && std::ranges::any_of(analysis::RecordsOf(jobs), [&](const auto& job) {
           return !job_id ||
                  (job.Text("job_id") == job_id && slurm::IsReachable(job.Text("cluster")));
         });
}

// A pool's jobs may be pending, and they bring the coordinator, so the campaign names them.
void AddPoolJobs(Client& client, v1::CampaignRequest& request) {
  const fs::path& home = client.Home();
  if (!slurm::MayHavePool(home) || !slurm::IsInstalled() || HasAgents(client, "")) return;
  const slurm::Queue queue = slurm::ReadQueue();
  slurm::RemoveOldScripts(home, queue);
  Words partitions;
  for (const auto& [id, job] : queue) {
    if (job.HasEnded() || slurm::PurposeOf(home, job) != Purpose::kPool) continue;
    partitions.push_back(job.partition);
    if (!MayUse(request, job.partition)) continue;
    // The campaign would wait for ever for an agent that the pool has lost.
    const size_t lost = client.Query(store::DesertedNodes(id, slurm::ClusterName())).rows.size();
    *request.add_jobs() = JobOf(
        id, ShapeOf(job.partition, lost < job.nodes ? job.nodes - lost : job.nodes, job.gpus));
  }
  if (request.jobs().empty() && !partitions.empty()) {
    throw InputError("the pool has jobs only in " + Join(partitions, ", "),
                     "name one of these in --on, or ask for new jobs with --slurm");
  }
}

void SubmitToAllocation(Client& client, const Place& place, const SlurmOptions& options,
                        const slurm::Allocation& allocation, v1::CampaignRequest& request) {
  slurm::JobSettings settings = SiteOf(place).SettingsOf(allocation.partition);
  std::ranges::copy(AgentPermissions(request), std::back_inserter(settings.agent));
  // The next command may be waiting for these agents to leave.
  settings.idle_s = std::min(settings.idle_s.value_or(UINT32_MAX), options.default_idle_s);
  slurm::Step step(allocation, PathsOf(place), [&] {
    Say("waiting for an earlier command's agents to leave Slurm job " + allocation.job_id);
  });
  // The user may have started agents there.
  if (HasAgents(client, allocation.job_id)) return client.Submit(request);
  // Compute nodes are often offline.
  if (!options.no_data_check && !Environment("SLURMD_NODENAME")) {
    CheckData(request, CacheDirectory(place.cache));
  }
  JobShape shape = ShapeOf(allocation.partition, allocation.nodes, allocation.gpus);
  shape.settings.constraint = allocation.constraint;
  *request.add_jobs() = JobOf(allocation.job_id, shape);
  (*request.mutable_slurm_options())[kInAllocation];
  client.Submit(request);
  step.Start(settings);
  Say(Concat("measuring on ", allocation.node_list, " of Slurm job ", allocation.job_id));
}

}  // namespace

std::optional<slurm::Allocation> AllocationOf(const Place& place) {
  return place.connect.empty() ? slurm::SurroundingAllocation() : std::nullopt;
}

void SubmitWithoutJobs(Client& client, const Place& place, const SlurmOptions& options,
                       const std::optional<slurm::Allocation>& allocation,
                       v1::CampaignRequest& request) {
  // Client::Submit would hand the campaign to a pool's agents, and start none here.
  if (allocation && (!allocation->is_here || HasAgents(client))) {
    return SubmitToAllocation(client, place, options, *allocation, request);
  }
  if (allocation) {
    // The agent that Client::Submit starts inherits them.
    for (const auto& [name, value] : allocation->facts) setenv(name.c_str(), value.c_str(), 1);
  } else if (!client.Home().empty()) {
    AddPoolJobs(client, request);
    if (request.jobs().empty() && !fs::exists(ConnectionFile(client.Home())) &&
        !Environment("SLURMD_NODENAME") && slurm::IsSetUp()) {
      Say("warning: this looks like a cluster's login node, where computing is rarely allowed; "
          "measure the compute nodes with --slurm PARTITION");
    }
  }
  client.Submit(request);
}

}  // namespace trainbench::cli
