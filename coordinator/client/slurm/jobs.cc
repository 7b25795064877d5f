// The methods of Slurm that plan and submit new jobs, for a campaign or for the pool.
#include "common/base/error.h"
#include "common/base/quantities.h"
#include "common/base/ranges.h"
#include "coordinator/client/connection/interruption.h"
#include "coordinator/client/request/earlier_campaign.h"
#include "coordinator/client/request/job_words.h"
#include "coordinator/client/slurm/cluster.h"
#include "coordinator/client/slurm/every_node.h"
#include "coordinator/client/slurm/needs.h"
#include "coordinator/client/slurm/own_jobs.h"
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

bool IsForEveryNode(const SlurmOptions& options, const v1::CampaignRequest& request) {
  return !options.each_node && (!options.nodelist.empty() || cli::AsksForEach(request));
}

// Returns the nodes that --on names, or none if some sweep takes others too.
std::set<std::string> NodesNamedBy(const v1::CampaignRequest& request) {
  constexpr std::string_view kNode = "node=";
  std::set<std::string> names;
  for (const v1::Sweep& sweep : request.sweeps()) {
    Words selectors(sweep.on().begin(), sweep.on().end());
    std::erase(selectors, "each");
    if (selectors.empty()) return {};
    for (const std::string& selector : selectors) {
      if (!selector.starts_with(kNode)) return {};
      for (const std::string& name : Split(selector.substr(kNode.size()), '+')) names.insert(name);
    }
  }
  return names;
}

// Returns the nodes that a request for every node means.
Nodes MeantNodes(const SlurmOptions& options, const v1::CampaignRequest& request,
                 const Needs& needs, const Nodes& cluster, const SiteFile& site) {
  SlurmOptions narrowed = options;
  if (options.nodelist.empty()) narrowed.nodelist = Join(NodesNamedBy(request), ",");
  Nodes nodes = NodesToCheck(narrowed, cluster, site);
  if (!needs.only_gpus || !narrowed.nodelist.empty()) return nodes;
  if (std::erase_if(nodes, [](const Node& node) { return node.gpus.empty(); }) > 0 &&
      nodes.empty()) {
    throw InputError(Join(options.PartitionNames(), ",") + " has no GPUs",
                     "name another partition, or do not ask for them");
  }
  return nodes;
}

struct Planned : Plan {
  // If every node gets a job, these are all that were meant, once for each partition.
  Nodes meant;
};

// Pass an empty request for a pool. It prints nothing.
Planned PlanQuietly(const Place& place, const SlurmOptions& options,
                    const v1::CampaignRequest& request, Needs needs) {
  RequireOwnHome(place);
  const fs::path home = HomeDirectory(place.home);
  SiteFile site = ReadSiteFileForJobs(home, options.Parsed());
  const Nodes cluster = ReadNodesFor(site);
  if (const auto option = ClusterOption()) site.overrides.sbatch.push_back(*option);
  const auto accepts = [&](const JobShape& job) { return !RefusalOf(job, home); };
  if (options.each_node)
    return {PlanNodeJobs(NodesToCheck(options, cluster, site), needs, site, accepts)};
  if (!IsForEveryNode(options, request)) {
    needs.former_nodes = options.former_nodes;
    return {PlanPartitionJobs(options.PartitionNames(), cluster, needs, site)};
  }
  const Nodes nodes = MeantNodes(options, request, needs, cluster, site);
  return {PlanEveryNode(nodes, needs, site, accepts), nodes};
}

// Names on standard error what gets no job.
Planned PlanJobs(const Place& place, const SlurmOptions& options,
                 const v1::CampaignRequest& request, const Needs& needs) {
  Planned plan = PlanQuietly(place, options, request, needs);
  for (const std::string& what : plan.left_out) Say("warning: left out " + what);
  // The first jobs may start while the last are still being submitted.
  const uint32_t idle_s = options.default_idle_s + plan.jobs.size() / 2;
  for (JobShape& job : plan.jobs) {
    job.settings.idle_s = job.settings.idle_s.value_or(idle_s);
    if (!options.former_nodes.contains(job.partition)) continue;
    Say(job.node.empty()
            ? "note: the job for " + job.Label() + " cannot have the same nodes as before"
            : Concat("note: returning to ", job.node, "; with --slurm ", job.partition,
                     ", any node of its kind would do"));
  }
  return plan;
}

Planned PlanCampaignJobs(const Place& place, const SlurmOptions& options,
                         const v1::CampaignRequest& request) {
  Planned plan = PlanJobs(place, options, request, NeedsOf(request, options.work_factor));
  CheckLayouts(request, plan.jobs);
  const Words permissions = cli::AgentPermissions(request);
  for (JobShape& job : plan.jobs) job.settings.agent = Chain(job.settings.agent, permissions);
  return plan;
}

// Records the nodes for --like, and what was left out for the campaign's outcome.
void StoreNodes(const Planned& plan, const SlurmOptions& options, v1::CampaignRequest& request) {
  if (plan.meant.empty()) return;
  std::set<std::string> used, names;
  for (const JobShape& job : plan.jobs) used.insert(job.partition);
  for (const Node& node : plan.meant) {
    if (used.contains(node.partition)) names.insert(node.name);
  }
  for (const Node& node : plan.meant) {
    if (names.insert(node.name).second) used.insert(node.partition);
  }
  auto& stored = *request.mutable_slurm_options();
  stored[cli::kNodelistKey].add_values(HostList({names.begin(), names.end()}));
  const Words named = options.PartitionNames();
  for (const std::string& name : named.empty() ? Words(used.begin(), used.end()) : named)
    stored[cli::kPartitionsKey].add_values(name);
  for (const std::string& what : plan.left_out) stored[kLeftOutKey].add_values(what);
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
  return PlanJobs(place, options, {}, needs).jobs;
}

std::string ScriptsOf(const Place& place, const std::vector<JobShape>& shapes, Purpose purpose) {
  const Paths paths = PrepareHome(place);
  const auto script = [&](const JobShape& shape) { return BatchScript(shape, paths, purpose); };
  return Join(Mapped(shapes, script), "\n");
}

// Returns the jobs in the order of `shapes`. A failure leaves none behind.
std::vector<v1::SlurmJob> SubmitJobs(const Place& place, const std::vector<JobShape>& shapes,
                                     Purpose purpose) {
  // A home that cannot be used should fail now, and not after hours in the queue.
  cli::Client client(place);
  client.AwaitTurn();
  const Paths paths = PrepareHome(place);
  OpenJobs(client);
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
  Results().AwaitTurn();
  const Planned plan = PlanCampaignJobs(place_, options, request);
  const std::vector<JobShape>& shapes = plan.jobs;
  options.StoreIn(request);
  StoreNodes(plan, options, request);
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
  return ScriptsOf(place_, PlanCampaignJobs(place_, options, request).jobs, Purpose::kCampaign);
}

bool Slurm::HasNodesFor(const SlurmOptions& options, const v1::CampaignRequest& request) const {
  const Needs needs = NeedsOf(request, options.work_factor);
  return std::ranges::any_of(
      PlanQuietly(place_, options, request, needs).jobs,
      [&](const JobShape& job) { return job.nodes >= *needs.node_counts.rbegin(); });
}

std::vector<Offer> Slurm::Offers(const SlurmOptions& options,
                                 const v1::CampaignRequest& request) const {
  const std::vector<JobShape> shapes = PlanCampaignJobs(place_, options, request).jobs;
  return Mapped(shapes, [&](const JobShape& shape) {
    Offer offer{options, JobOf("", shape)};
    offer.job.set_nodes(shape.kind_nodes);
    if (shape.kind_memory_mib > 1) offer.memory_bytes = shape.kind_memory_mib * 0x1p20;
    offer.options.partitions = {cli::PartitionWord(offer.job)};
    if (std::ranges::count(shapes, shape.partition, &JobShape::partition) > 1)
      std::ranges::move(cli::KindOptions(offer.job), std::back_inserter(offer.options.sbatch));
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
