#include "coordinator/client/slurm/jobs.h"

#include <algorithm>
#include <set>

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/text.h"
#include "coordinator/client/analysis/record.h"
#include "coordinator/client/connection/interruption.h"
#include "coordinator/client/request/scripts.h"
#include "coordinator/client/slurm/allocation.h"
#include "coordinator/client/slurm/cluster.h"
#include "coordinator/client/slurm/needs.h"
#include "coordinator/client/slurm/own_jobs.h"
#include "coordinator/client/slurm/plans.h"
#include "coordinator/client/slurm/watch.h"
#include "coordinator/client/terminal/output.h"
#include "coordinator/store/job_queries.h"

namespace trainbench::cli {
namespace {

namespace fs = std::filesystem;
using analysis::Record;
using analysis::RecordsOf;
using slurm::JobShape;
using slurm::Purpose;

std::vector<JobShape> PlanCampaignJobs(const Place& place, const SlurmOptions& options,
                                       const v1::CampaignRequest& request) {
  std::vector<JobShape> jobs = PlanJobs(place, options, NeedsOf(request, options.work_factor));
  const Words permissions = AgentPermissions(request);
  for (JobShape& job : jobs) std::ranges::copy(permissions, std::back_inserter(job.settings.agent));
  return jobs;
}

bool WouldAccept(const JobShape& job, const fs::path& home) {
  try {
    slurm::TryArguments(slurm::SbatchArguments(job, slurm::JobFolder(home)));
    return true;
  } catch (const InputError&) {
    return false;
  }
}

void Withdraw(const std::vector<SubmittedJob>& jobs) {
  Words ids;
  for (const SubmittedJob& submitted : jobs) ids.push_back(submitted.job.id());
  try {
    slurm::Cancel(ids);
  } catch (const Error& error) {
    Say(Concat("warning: ", error.what(), "; end the jobs with `trainbench slurm down`"));
  }
}

}  // namespace

slurm::Paths PathsOf(const Place& place) {
  const fs::path home = HomeDirectory(place.home);
  return {SiblingProgram("").parent_path(), home, CacheDirectory(place.cache),
          slurm::PrepareHome(home)};
}

v1::SlurmJob JobOf(const std::string& id, const JobShape& shape) {
  v1::SlurmJob job;
  job.set_id(id);
  job.set_cluster(slurm::ClusterName());
  job.set_partition(shape.partition);
  job.set_gpu_type(shape.gpu_type);
  job.set_gpus(shape.gpus);
  job.set_nodes(shape.nodes);
  job.set_constraint(shape.settings.constraint);
  job.set_exclude(shape.exclude);
  return job;
}

slurm::SiteFile SiteOf(const Place& place) {
  slurm::SiteFile site = slurm::ReadSiteFile(HomeDirectory(place.home));
  slurm::AddSbatchVariables(site);
  return site;
}

void RequireOwnHome(const Place& place) {
  if (place.connect.empty()) return;
  throw InputError("Slurm jobs meet in the home, and cannot use --connect",
                   "give a --home that the compute nodes share");
}

std::vector<JobShape> PlanJobs(const Place& place, const SlurmOptions& options,
                               const slurm::Needs& needs) {
  RequireOwnHome(place);
  slurm::JobSettings chosen = options.Settings();
  const slurm::SiteFile site = SiteOf(place);
  const Words partitions = options.PartitionNames();
  const slurm::Nodes cluster = slurm::ReadNodesFor(site, chosen);
  if (const auto option = slurm::ClusterOption()) chosen.sbatch.push_back(*option);
  const Words names = options.nodelist.empty() ? Words() : slurm::ExpandHostList(options.nodelist);
  const auto accepts = [&](const JobShape& job) {
    return WouldAccept(job, HomeDirectory(place.home));
  };
  slurm::Plan plan =
      options.each_node
          ? slurm::PlanNodeJobs(slurm::SelectNodes(partitions, names, cluster, site, chosen), needs,
                                site, chosen, accepts)
          : slurm::PlanPartitionJobs(partitions, cluster, needs, site, chosen);
  for (const std::string& what : plan.left_out) Say("warning: left out " + what);
  // The first jobs may start while the last are still being submitted.
  const uint32_t idle_s = options.default_idle_s + plan.jobs.size() / 2;
  for (JobShape& job : plan.jobs) job.settings.idle_s = job.settings.idle_s.value_or(idle_s);
  return plan.jobs;
}

std::string BatchScripts(const Place& place, const std::vector<JobShape>& shapes, Purpose purpose) {
  const slurm::Paths paths = PathsOf(place);
  Words scripts;
  for (const JobShape& shape : shapes) scripts.push_back(BatchScript(shape, paths, purpose));
  return Join(scripts, "\n");
}

std::string BatchScripts(const Place& place, const SlurmOptions& options,
                         const v1::CampaignRequest& request) {
  return BatchScripts(place, PlanCampaignJobs(place, options, request), Purpose::kCampaign);
}

std::vector<SubmittedJob> SubmitJobs(const Place& place, const std::vector<JobShape>& shapes,
                                     Purpose purpose) {
  const slurm::Paths paths = PathsOf(place);
  // A home that cannot be used should show now, and not after hours in the queue.
  Client(place).Query(store::OpenJobs());
  std::vector<SubmittedJob> jobs;
  CatchInterruptions();
  try {
    for (const JobShape& shape : shapes) {
      const std::string id = slurm::SubmitJob(shape, paths, purpose);
      jobs.push_back({JobOf(id, shape), shape});
      RefuseIfInterrupted();
    }
  } catch (const std::exception&) {
    Withdraw(jobs);
    throw;
  }
  for (const auto& [job, shape] : jobs)
    Say(Concat("Slurm job ", job.id(), " for ", shape.Label(), ": ", shape.Describe()));
  return jobs;
}

std::vector<SubmittedJob> SubmitWithJobs(Client& client, const Place& place,
                                         const SlurmOptions& options,
                                         v1::CampaignRequest& request) {
  const std::vector<JobShape> shapes = PlanCampaignJobs(place, options, request);
  options.StoreIn(request);
  if (!options.no_data_check) CheckData(request, CacheDirectory(place.cache));
  std::vector<SubmittedJob> jobs = SubmitJobs(place, shapes, Purpose::kCampaign);
  for (const SubmittedJob& submitted : jobs) *request.add_jobs() = submitted.job;
  try {
    client.Submit(request);
  } catch (const std::exception&) {
    Withdraw(jobs);
    throw;
  }
  return jobs;
}

void ReleaseJobs(Client& client, const std::string& campaign_id) {
  if (!MayHaveJobs(client.Home())) return;
  try {
    std::set<std::string> unused;
    const Table own = client.Query(store::JobsOf(campaign_id));
    for (const Record& job : RecordsOf(own)) {
      if (slurm::IsReachable(job.Text("cluster"))) {
        unused.insert(job.Text("job_id"));
      } else if (job.Text("state") == "pending") {
        Say(Concat("warning: Slurm job ", job.Text("job_id"), " stays queued on cluster ",
                   job.Text("cluster"), "; it ends when idle, or with `trainbench cancel` there"));
      }
    }
    if (unused.empty()) return;
    const Table open = client.Query(store::OpenJobs());
    for (const Record& job : RecordsOf(open)) {
      if (slurm::IsReachable(job.Text("cluster"))) unused.erase(job.Text("job_id"));
    }
    for (const std::string& id : unused) slurm::EndStep(client.Home(), id);
    slurm::Queue jobs = slurm::ReadQueue();
    slurm::RemoveOldScripts(client.Home(), jobs);
    std::erase_if(jobs, [&](const auto& entry) {
      return !unused.contains(entry.first) || entry.second.HasEnded() ||
             slurm::PurposeOf(client.Home(), entry.second) != Purpose::kCampaign;
    });
    EndJobs(client.Home(), jobs, "it was released");
  } catch (const Error& error) {
    Say(Concat("warning: ", error.what(),
               "; the jobs end when idle, or with `trainbench slurm down`"));
  }
}

Words UnmeasuredGpus(Client& client, const std::string& campaign_id) {
  Words sentences;
  const Table lost = client.Query(store::UnusableGpus(campaign_id));
  for (const Record& of : RecordsOf(lost)) {
    sentences.push_back(Concat("not measured: the GPUs of ", LabelOf(of), ", since Slurm job ",
                               of.Text("job_id"),
                               " could use none; run `trainbench doctor` in such a job"));
  }
  return sentences;
}

void PrintUnmeasured(Client& client, const std::string& campaign_id) {
  const Table jobs = client.Query(store::JobsOf(campaign_id));
  for (const Record& of : RecordsOf(jobs)) {
    const std::string job = "Slurm job " + of.Text("job_id");
    if (of.Text("state") == "pending") {
      Say("not measured: " + LabelOf(of) + ", since " + job + " has not joined");
    } else if (!of.Text("problem").empty()) {
      Say("warning: " + LabelOf(of) + " (" + job + "): " + of.Text("problem"));
    }
  }
  for (const std::string& sentence : UnmeasuredGpus(client, campaign_id)) Say(sentence);
}

}  // namespace trainbench::cli
