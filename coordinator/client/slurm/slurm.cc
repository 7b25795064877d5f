#include "coordinator/client/slurm/slurm.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/base/ranges.h"
#include "coordinator/client/slurm/cluster.h"
#include "coordinator/client/slurm/own_jobs.h"
#include "coordinator/client/terminal/output.h"

namespace trainbench::slurm {
namespace {

using cli::Say;

struct Activity {
  int64_t agents = 0;
  Words runs;
};

// Returns what each job of this cluster is doing, by its id.
std::map<std::string, Activity> ReadActivity(cli::Client& client) {
  std::map<std::string, Activity> jobs;
  for (const store::JobAgent& agent : store::AgentsUp(client)) {
    if (!IsReachable(agent.cluster)) continue;
    auto& [agents, runs] = jobs[agent.job_id];
    if (client.Live()) ++agents;
    if (!agent.run_id.empty() && std::ranges::count(runs, agent.run_id) == 0)
      runs.push_back(agent.run_id);
  }
  return jobs;
}

// Returns the job's label, and its nodes if it was asked for certain ones.
std::string PlaceOf(cli::Client& client, const store::CampaignJob& job) {
  const std::string nodes = store::AskedNodes(client, job);
  return nodes.empty() ? LabelOf(job) : nodes + " of " + LabelOf(job);
}

// Tells each agent to leave once its run has ended, and waits for those runs.
void Drain(cli::Client& client, const Queue& jobs) {
  const Words running = SignalOrCancel(jobs, "URG");
  for (bool said = false;; SleepSeconds(0.5)) {
    auto activity = ReadActivity(client);
    Words runs;
    for (const std::string& id : running) runs = Chain(runs, activity[id].runs);
    if (runs.empty() || !client.Live()) return;
    if (!std::exchange(said, true))
      Say("waiting for " + Join(runs, ",") + " to end; `slurm down --now` would not");
  }
}

}  // namespace

cli::Client& Slurm::Results() {
  if (client_ == nullptr) client_ = &own_client_.emplace(place_);
  return *client_;
}

void Slurm::RequirePartition(const std::string& name) {
  const Words known = KeysOf(Show({"partition"}));
  if (!known.empty() && std::ranges::count(known, name) == 0)
    throw UnknownNameError("partition", name, known);
}

bool Slurm::IsSetUp() { return slurm::IsSetUp(); }
bool Slurm::IsReachable(const std::string& cluster) { return slurm::IsReachable(cluster); }
bool Slurm::IsInsideJob() { return Environment("SLURM_JOB_ID").has_value(); }
std::string Slurm::HostList(const Words& names) { return slurm::HostList(names); }
Words Slurm::ExpandHostList(const std::string& list) { return slurm::ExpandHostList(list); }
Prices Slurm::ReadPrices() const { return ReadSiteFile(Home()).prices; }

std::optional<cli::Place> Slurm::SiteResults() const {
  const SiteFile site = ReadSiteFile(Home());
  if (!site.results) return std::nullopt;
  const fs::path file = site.results->file;
  std::error_code ignored;
  if (fs::is_regular_file(file, ignored)) return cli::Place{.home = file};
  throw site.results->entry.Problem("there is no file " + file.string() + " that you can reach",
                                    "name one that `trainbench export` wrote");
}

void Slurm::Release(const std::string& campaign_id) {
  if (!MayHaveJobs(place_)) return;
  try {
    std::set<std::string> unused;
    for (const store::CampaignJob& job : store::JobsOf(Results(), campaign_id)) {
      if (IsReachable(job.cluster)) {
        unused.insert(job.id);
      } else if (job.pending) {
        Say(Concat("warning: Slurm job ", job.id, " stays queued on cluster ", job.cluster,
                   "; it ends when idle, or with `trainbench cancel` there"));
      }
    }
    if (unused.empty()) return;
    for (const std::string& id : ReachableIds(OpenJobs(Results()))) unused.erase(id);
    for (const std::string& id : unused) EndStep(Home(), id);
    Queue jobs = ReadOwnJobs(Home(), Purpose::kCampaign);
    std::erase_if(jobs, [&](const auto& entry) { return !unused.contains(entry.first); });
    End(Home(), jobs, "it was released");
  } catch (const Error& error) {
    Say(Concat("warning: ", error.what(),
               "; the jobs end when idle, or with `trainbench slurm down`"));
  }
}

Words Slurm::Unmeasured(const std::string& campaign_id) {
  Words sentences = Mapped(store::SlurmOption(Results(), campaign_id, kLeftOutKey),
                           [](const std::string& what) { return "not measured: " + what; });
  for (const store::CampaignJob& job : store::JobsWithUnusableGpus(Results(), campaign_id)) {
    sentences.push_back(Concat("not measured: the GPUs of ", PlaceOf(Results(), job),
                               ", since Slurm job ", job.id,
                               " could use none; run `trainbench doctor` in such a job"));
  }
  return sentences;
}

void Slurm::PrintUnmeasured(const std::string& campaign_id) {
  for (const store::CampaignJob& job : store::JobsOf(Results(), campaign_id)) {
    if (job.pending) {
      Say(Concat("not measured: ", PlaceOf(Results(), job), ", since Slurm job ", job.id,
                 " has not joined"));
    } else if (!job.problem.empty()) {
      Say(Concat("warning: ", PlaceOf(Results(), job), " (Slurm job ", job.id, "): ", job.problem));
    }
  }
  for (const std::string& sentence : Unmeasured(campaign_id)) Say(sentence);
}

Table Slurm::Status() {
  RequireOwnHome(place_);
  const fs::path home = Home();
  store::CampaignJobs open;
  std::map<std::string, Activity> activity;
  if (fs::is_directory(home)) {
    open = OpenJobs(Results());
    activity = ReadActivity(Results());
  }
  std::map<std::string, Words> campaigns;
  for (const store::CampaignJob& job : open) {
    if (IsReachable(job.cluster)) campaigns[job.id].push_back(job.campaign_id);
  }
  const auto cell = [](const std::string& text) { return text.empty() ? Cell() : text; };
  Table table{{"job_id", "kind", "partition", "gpus", "state", "reason", "start", "time_left",
               "node_list", "nodes", "agents", "campaigns", "runs", "log"}};
  for (const auto& [id, job] : MayHaveJobs(place_) ? NoteEndedJobs(home, open) : ReadQueue()) {
    const auto purpose = PurposeOf(home, job);
    const auto& [agents, runs] = activity[id];
    if (job.HasEnded() || (!purpose && agents == 0)) continue;
    Words gpus;
    for (const auto& [type, count] : job.gpus) gpus.push_back(Concat(count, " x ", type));
    table.rows.push_back({id, purpose ? Name(*purpose) : "other", job.partition,
                          cell(Join(gpus, ", ")), Lowercase(job.state), cell(job.reason),
                          cell(job.start), job.time_left, cell(job.node_list), job.nodes, agents,
                          cell(Join(campaigns[id], ",")), cell(Join(runs, ",")),
                          cell(purpose ? LogFile(home, id).string() : "")});
  }
  return table;
}

Words Slurm::EndJobs(const Words& ids, bool now) {
  RequireOwnHome(place_);
  const Queue own = ReadOwnJobs(Home());
  Queue jobs = ids.empty() ? own : Queue();
  for (const std::string& id : ids) {
    if (!own.contains(id)) {
      throw InputError("job " + id + " is not one that trainbench has queued for this home",
                       "see `trainbench slurm status`");
    }
    jobs[id] = own.at(id);
  }
  if (!jobs.empty() && !now) Drain(Results(), jobs);
  return End(Home(), jobs, "`trainbench slurm down` ended it");
}

}  // namespace trainbench::slurm
