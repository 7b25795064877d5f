#include "coordinator/cli/slurm_jobs.h"

#include <algorithm>
#include <set>

#include "common/core/error.h"
#include "common/core/files.h"
#include "common/core/text.h"
#include "common/rpc/connection.h"
#include "coordinator/analysis/wording.h"
#include "coordinator/cli/output.h"
#include "coordinator/cli/scripts.h"
#include "coordinator/cli/slurm_needs.h"
#include "coordinator/cli/slurm_watch.h"
#include "coordinator/slurm/notation.h"
#include "coordinator/slurm/own_jobs.h"
#include "coordinator/store/job_queries.h"

namespace trainbench::cli {
namespace {

namespace fs = std::filesystem;
using analysis::Counted;
using analysis::Record;
using analysis::RecordsOf;
using slurm::JobShape;
using slurm::Purpose;

slurm::Paths PathsOf(const Place& place) {
  return {SiblingProgram("").parent_path(), HomeDirectory(place.home), CacheDirectory(place.cache)};
}

slurm::JobSettings ChosenSettings(const SlurmOptions& options) {
  slurm::JobSettings chosen;
  try {
    for (const auto& [key, text] : {std::pair{"cpus", options.cpus},
                                    {"mem", options.mem},
                                    {"time", options.time},
                                    {"idle", options.idle}}) {
      if (!text.empty()) chosen.Set(key, text);
    }
    for (const std::string& text : options.sbatch) chosen.Set("sbatch", text);
  } catch (const InputError& error) {
    throw InputError(Concat("--", error.what()), "");
  }
  return chosen;
}

std::vector<JobShape> PlanCampaignJobs(const Place& place, const SlurmOptions& options,
                                       const v1::CampaignRequest& request) {
  std::vector<JobShape> jobs = PlanJobs(place, options, NeedsOf(request, options.work_factor));
  const Words permissions = AgentPermissions(request);
  for (JobShape& job : jobs) std::ranges::copy(permissions, std::back_inserter(job.settings.agent));
  return jobs;
}

v1::SlurmJob JobOf(const std::string& id, const std::string& partition, const std::string& gpu_type,
                   uint32_t nodes) {
  v1::SlurmJob job;
  job.set_id(id);
  job.set_partition(partition);
  job.set_gpu_type(gpu_type);
  job.set_nodes(nodes);
  return job;
}

std::string Describe(const JobShape& shape) {
  const slurm::JobSettings& settings = shape.settings;
  Words parts = {Counted(*settings.cpus, "CPU")};
  if (shape.gpus > 0) parts.push_back(Counted(shape.gpus, "GPU"));
  if (settings.memory_mib > 0U) parts.push_back(FormatBytes(*settings.memory_mib << 20));
  return Concat(shape.Label(), ": ", Counted(shape.nodes, "node"), " with ", Join(parts, ", "),
                ", for up to ", slurm::FormatMinutes(*settings.minutes));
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

bool HasAgentsOutsideSlurm(Client& client) {
  const Table agents = client.Query(store::AgentsByJob());
  return client.Live() && std::ranges::any_of(agents.rows, [&](const Row& row) {
           return agents.At(row, "job_id") == Cell();
         });
}

// A pool's jobs may be pending, and they bring the coordinator, so the campaign names them.
void AddPoolJobs(Client& client, v1::CampaignRequest& request) {
  const fs::path& home = client.Home();
  if (!slurm::MayHavePool(home) || !slurm::IsInstalled() || HasAgentsOutsideSlurm(client)) return;
  const slurm::Queue queue = slurm::ReadQueue();
  slurm::RemoveOldScripts(home, queue);
  Words partitions;
  for (const auto& [id, job] : queue) {
    if (job.HasEnded() || slurm::PurposeOf(home, job) != Purpose::kPool) continue;
    partitions.push_back(job.partition);
    if (!MayUse(request, job.partition)) continue;
    // The campaign would wait for ever for an agent that the pool has lost.
    const size_t lost = client.Query(store::DesertedNodes(id)).rows.size();
    *request.add_jobs() = JobOf(id, job.partition, job.gpus.empty() ? "" : job.gpus.begin()->first,
                                lost < job.nodes ? job.nodes - lost : job.nodes);
  }
  if (request.jobs().empty() && !partitions.empty()) {
    throw InputError("the pool has jobs only in " + Join(partitions, ", "),
                     "name one of these in --on, or ask for new jobs with --slurm");
  }
}

}  // namespace

void SlurmOptions::Declare(Options command) {
  command.List("--slurm", "PARTITION", partitions,
               each_node ? "Submit a job for each node of these partitions"
                         : "Submit a job for each of these partitions and each GPU type in it; "
                           "gpu:a100 names one type");
  if (each_node) command.Text("--nodelist", "NODES", nodelist, "Only these, such as gpu[01-04]");
  DeclareShape(command);
  command.Flag("--no-data-check", no_data_check, "The data is only on the compute nodes");
}

void SlurmOptions::DeclareShape(Options command) {
  command.Text("--cpus", "N", cpus, "On each node of a job (default: its GPUs' share, or all)");
  command.Text("--mem", "SIZE", mem, "On each node of a job, such as 32G (default: its share)");
  command.Text("--time", "TIME", time, "A job's limit, such as 2h or 1:30:00; a number is minutes");
  command.Text("--idle", "TIME", idle, "A job ends after so long without work, such as 90s or 5m");
  command.List("--sbatch", "ARG", sbatch,
               "For sbatch, as in --sbatch=--exclusive; may be repeated");
}

bool SlurmOptions::Given() const {
  if (!partitions.empty() || !nodelist.empty()) return true;
  if ((cpus + mem + time + idle).empty() && sbatch.empty()) return false;
  throw InputError("--cpus, --mem, --time, --idle and --sbatch shape Slurm jobs",
                   "add --slurm PARTITION; a run itself has --threads and --seconds");
}

Words SlurmOptions::PartitionNames() const {
  Words names;
  for (const std::string& text : partitions) {
    for (const std::string& word : Split(text, ',')) names.emplace_back(Trim(word));
  }
  return names;
}

void RequireOwnHome(const Place& place) {
  if (place.connect.empty()) return;
  throw InputError("Slurm jobs meet in the home, and cannot use --connect",
                   "give a --home that the compute nodes share");
}

std::vector<JobShape> PlanJobs(const Place& place, const SlurmOptions& options,
                               const slurm::Needs& needs) {
  RequireOwnHome(place);
  const slurm::JobSettings chosen = ChosenSettings(options);
  const slurm::SiteFile site = slurm::ReadSiteFile(HomeDirectory(place.home));
  const Words partitions = options.PartitionNames();
  const std::vector<slurm::Node> cluster = slurm::ReadNodes();
  const Words names = options.nodelist.empty() ? Words() : slurm::ExpandHostList(options.nodelist);
  slurm::Shapes shapes = options.each_node
                             ? slurm::ShapeNodeJobs(partitions, names, cluster, needs, site, chosen)
                             : slurm::ShapePartitionJobs(partitions, cluster, needs, site, chosen);
  for (const std::string& what : shapes.left_out) Say("warning: left out " + what);
  // The first jobs may start while the last are still being submitted.
  const uint32_t idle_s = options.default_idle_s + shapes.jobs.size() / 2;
  for (JobShape& job : shapes.jobs) job.settings.idle_s = job.settings.idle_s.value_or(idle_s);
  return shapes.jobs;
}

std::string BatchScripts(const Place& place, const std::vector<JobShape>& shapes, Purpose purpose) {
  slurm::PrepareHome(HomeDirectory(place.home));  // sbatch would not make the folder of the logs.
  Words scripts;
  for (const JobShape& shape : shapes)
    scripts.push_back(BatchScript(shape, PathsOf(place), purpose));
  return Join(scripts, "\n");
}

std::string BatchScripts(const Place& place, const SlurmOptions& options,
                         const v1::CampaignRequest& request) {
  return BatchScripts(place, PlanCampaignJobs(place, options, request), Purpose::kCampaign);
}

std::vector<SubmittedJob> SubmitJobs(const Place& place, const std::vector<JobShape>& shapes,
                                     Purpose purpose) {
  const slurm::Paths paths = PathsOf(place);
  slurm::PrepareHome(paths.home);
  // A home that cannot be used should show now, and not after hours in the queue.
  Client(place).Query(store::OpenJobs());
  std::vector<SubmittedJob> jobs;
  try {
    for (const JobShape& shape : shapes) {
      const std::string id = slurm::SubmitJob(shape, paths, purpose);
      jobs.push_back({JobOf(id, shape.partition, shape.gpu_type, shape.nodes), shape});
    }
  } catch (const std::exception&) {
    Withdraw(jobs);
    throw;
  }
  for (const auto& [job, shape] : jobs) Say("Slurm job " + job.id() + " for " + Describe(shape));
  return jobs;
}

std::vector<SubmittedJob> SubmitWithJobs(Client& client, const Place& place,
                                         const SlurmOptions& options,
                                         v1::CampaignRequest& request) {
  const std::vector<JobShape> shapes = PlanCampaignJobs(place, options, request);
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

void SubmitWithoutJobs(Client& client, v1::CampaignRequest& request) {
  if (!client.Home().empty()) {
    AddPoolJobs(client, request);
    if (request.jobs().empty() && !fs::exists(ConnectionFile(client.Home())) &&
        !Environment("SLURMD_NODENAME") && slurm::IsSetUp()) {
      Say("warning: this looks like a cluster's login node, where computing is rarely allowed; "
          "measure the compute nodes with --slurm PARTITION");
    }
  }
  client.Submit(request);
}

void ReleaseJobs(Client& client, const std::string& campaign_id) {
  if (!MayHaveJobs(client.Home())) return;
  try {
    std::set<std::string> unused;
    const Table own = client.Query(store::JobsOf(campaign_id));
    if (own.rows.empty()) return;
    for (const Record& job : RecordsOf(own)) unused.insert(job.Text("job_id"));
    const Table open = client.Query(store::OpenJobs());
    for (const Record& job : RecordsOf(open)) unused.erase(job.Text("job_id"));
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

void PrintUnmeasured(Client& client, const std::string& campaign_id) {
  const Table jobs = client.Query(store::JobsOf(campaign_id));
  for (const Record& of : RecordsOf(jobs)) {
    const std::string where = JobShape{of.Text("partition"), of.Text("gpu_type")}.Label();
    const std::string job = "Slurm job " + of.Text("job_id");
    if (of.Text("state") == "pending") {
      Say("not measured: " + where + ", since " + job + " has not joined");
    } else if (!of.Text("problem").empty()) {
      Say("warning: " + where + " (" + job + "): " + of.Text("problem"));
    } else if (!of.Text("gpu_type").empty() && of.Text("gpus") == "0") {
      Say("not measured: the GPUs of " + where + ", since " + job +
          " found none; run `trainbench doctor` in such a job");
    }
  }
}

}  // namespace trainbench::cli
