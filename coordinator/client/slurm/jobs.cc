// The methods of Slurm that plan and submit new jobs, for a campaign or for the pool.
#include "common/base/error.h"
#include "common/base/quantities.h"
#include "common/base/ranges.h"
#include "coordinator/client/connection/interruption.h"
#include "coordinator/client/slurm/cluster.h"
#include "coordinator/client/slurm/needs.h"
#include "coordinator/client/slurm/own_jobs.h"
#include "coordinator/client/slurm/plans.h"
#include "coordinator/client/slurm/slurm.h"
#include "coordinator/client/terminal/output.h"

namespace trainbench::slurm {
namespace {

using cli::Place;
using cli::Say;

void Withdraw(const std::vector<v1::SlurmJob>& jobs) {
  try {
    Cancel(Mapped(jobs, &v1::SlurmJob::id));
  } catch (const Error& error) {
    Say(Concat("warning: ", error.what(), "; end the jobs with `trainbench slurm down`"));
  }
}

Nodes NodesToCheck(const SlurmOptions& options, const Nodes& cluster, const SiteFile& site) {
  const Words names = options.nodelist.empty() ? Words() : ExpandHostList(options.nodelist);
  return SelectNodes(options.PartitionNames(), names, cluster, site);
}

// Names on standard error what gets no job.
std::vector<JobShape> PlanJobs(const Place& place, const SlurmOptions& options,
                               const Needs& needs) {
  RequireOwnHome(place);
  const fs::path home = HomeDirectory(place.home);
  SiteFile site = ReadSiteFileForJobs(home, options.Parsed());
  const Nodes cluster = ReadNodesFor(site);
  if (const auto option = ClusterOption()) site.overrides.sbatch.push_back(*option);
  const auto accepts = [&](const JobShape& job) { return !RefusalOf(job, home); };
  Plan plan = options.each_node
                  ? PlanNodeJobs(NodesToCheck(options, cluster, site), needs, site, accepts)
                  : PlanPartitionJobs(options.PartitionNames(), cluster, needs, site);
  for (const std::string& what : plan.left_out) Say("warning: left out " + what);
  // The first jobs may start while the last are still being submitted.
  const uint32_t idle_s = options.default_idle_s + plan.jobs.size() / 2;
  for (JobShape& job : plan.jobs) job.settings.idle_s = job.settings.idle_s.value_or(idle_s);
  return plan.jobs;
}

std::vector<JobShape> PlanCampaignJobs(const Place& place, const SlurmOptions& options,
                                       const v1::CampaignRequest& request) {
  std::vector<JobShape> jobs = PlanJobs(place, options, NeedsOf(request, options.work_factor));
  CheckLayouts(request, jobs);
  const Words permissions = cli::AgentPermissions(request);
  for (JobShape& job : jobs) job.settings.agent = Chain(job.settings.agent, permissions);
  return jobs;
}

std::vector<JobShape> PlanPool(const Place& place, const SlurmOptions& options) {
  constexpr double kPoolSeconds = 3600;
  Needs needs{.node_counts = {ParseCount("--nodes", options.pool_nodes)},
              .gpus = 1,
              .seconds = [](uint32_t, uint32_t) { return kPoolSeconds; }};
  if (const std::string& gpus = options.pool_gpus; !gpus.empty()) {
    needs.gpus = Lowercase(gpus) == "all" ? kAll : ParseCount("--gpus-per-node", gpus, 0, "all");
    needs.only_gpus = needs.gpus > 0;
  }
  return PlanJobs(place, options, needs);
}

std::string ScriptsOf(const Place& place, const std::vector<JobShape>& shapes, Purpose purpose) {
  const Paths paths = PrepareHome(place);
  const auto script = [&](const JobShape& shape) { return BatchScript(shape, paths, purpose); };
  return Join(Mapped(shapes, script), "\n");
}

// Returns the jobs in the order of `shapes`. A failure leaves none behind.
std::vector<v1::SlurmJob> SubmitJobs(const Place& place, const std::vector<JobShape>& shapes,
                                     Purpose purpose) {
  const Paths paths = PrepareHome(place);
  // A home that cannot be used should fail now, and not after hours in the queue.
  store::OpenJobs(cli::Client(place));
  std::vector<v1::SlurmJob> jobs;
  cli::CatchInterruptions();
  try {
    for (const JobShape& shape : shapes) {
      jobs.push_back(JobOf(SubmitJob(shape, paths, purpose), shape));
      cli::RefuseIfInterrupted();
    }
  } catch (const std::exception&) {
    Withdraw(jobs);
    throw;
  }
  for (size_t i = 0; i < jobs.size(); ++i)
    Say(Concat("Slurm job ", jobs[i].id(), " for ", shapes[i].Label(), ": ", shapes[i].Describe()));
  return jobs;
}

}  // namespace

std::map<std::string, v1::SlurmJob> Slurm::SubmitWithJobs(const SlurmOptions& options,
                                                          v1::CampaignRequest& request) {
  const std::vector<JobShape> shapes = PlanCampaignJobs(place_, options, request);
  options.StoreIn(request);
  if (!options.no_data_check) CheckData(request, CacheDirectory(place_.cache));
  const std::vector<v1::SlurmJob> jobs = SubmitJobs(place_, shapes, Purpose::kCampaign);
  request.mutable_jobs()->Add(jobs.begin(), jobs.end());
  try {
    Results().Submit(request);
  } catch (const std::exception&) {
    Withdraw(jobs);
    throw;
  }
  std::map<std::string, v1::SlurmJob> by_node;
  for (size_t i = 0; options.each_node && i < jobs.size(); ++i) by_node[shapes[i].node] = jobs[i];
  return by_node;
}

std::string Slurm::BatchScripts(const SlurmOptions& options,
                                const v1::CampaignRequest& request) const {
  return ScriptsOf(place_, PlanCampaignJobs(place_, options, request), Purpose::kCampaign);
}

bool Slurm::HasNodesFor(const SlurmOptions& options, const v1::CampaignRequest& request) const {
  RequireOwnHome(place_);
  const SiteFile site = ReadSiteFileForJobs(Home(), options.Parsed());
  const Needs needs = NeedsOf(request, options.work_factor);
  return std::ranges::any_of(
      PlanPartitionJobs(options.PartitionNames(), ReadNodesFor(site), needs, site).jobs,
      [&](const JobShape& job) { return job.nodes >= *needs.node_counts.rbegin(); });
}

std::vector<Offer> Slurm::Offers(const SlurmOptions& options,
                                 const v1::CampaignRequest& request) const {
  const std::vector<JobShape> shapes = PlanCampaignJobs(place_, options, request);
  return Mapped(shapes, [&](const JobShape& shape) {
    Offer offer{options, JobOf("", shape)};
    offer.job.set_nodes(shape.kind_nodes);
    if (shape.kind_memory_mib > 1) offer.memory_bytes = shape.kind_memory_mib * 0x1p20;
    const bool typed = !shape.gpu_type.empty() && shape.gpu_type != kAnyGpu;
    offer.options.partitions = {shape.partition + (typed ? ":" + shape.gpu_type : "")};
    if (std::ranges::count(shapes, shape.partition, &JobShape::partition) > 1) {
      // The later of two options holds, so these narrow what the user asked for.
      if (!offer.job.constraint().empty())
        offer.options.sbatch.push_back("--constraint=" + offer.job.constraint());
      if (!shape.exclude.empty()) offer.options.sbatch.push_back("--exclude=" + shape.exclude);
    }
    return offer;
  });
}

std::vector<v1::SlurmJob> Slurm::StartPool(const SlurmOptions& options) const {
  return SubmitJobs(place_, PlanPool(place_, options), Purpose::kPool);
}

std::string Slurm::PoolScripts(const SlurmOptions& options) const {
  return ScriptsOf(place_, PlanPool(place_, options), Purpose::kPool);
}

std::set<std::string> Slurm::SelectedNodes(const SlurmOptions& options) const {
  const SiteFile site = ReadSiteFileForJobs(Home(), options.Parsed());
  std::set<std::string> names;
  for (const Node& node : NodesToCheck(options, ReadNodesFor(site), site)) names.insert(node.name);
  return names;
}

}  // namespace trainbench::slurm
