// slurm up, status and down.
#include <algorithm>
#include <iostream>
#include <memory>

#include "common/base/error.h"
#include "common/base/process.h"
#include "common/base/quantities.h"
#include "common/base/text.h"
#include "coordinator/client/analysis/record.h"
#include "coordinator/client/commands/commands.h"
#include "coordinator/client/slurm/cluster.h"
#include "coordinator/client/slurm/jobs.h"
#include "coordinator/client/slurm/own_jobs.h"
#include "coordinator/client/slurm/watch.h"
#include "coordinator/store/job_queries.h"

namespace trainbench::cli {
namespace {

using analysis::TextOrNull;
using slurm::Purpose;

constexpr double kPoolSeconds = 3600;
constexpr uint32_t kPoolIdleSeconds = 600;

struct Arguments {
  SlurmOptions options{.default_idle_s = kPoolIdleSeconds};
  std::string nodes = "1";
  std::string gpus;
  bool dry_run = false;
  bool now = false;
};

// The column of the rows that belong to the job, joined.
std::string OfJob(const Table& table, const std::string& job_id, const char* column) {
  Words found;
  for (const Row& row : table.rows) {
    if (TextOf(table.At(row, "job_id")) == job_id) found.push_back(TextOf(table.At(row, column)));
  }
  return Join(found, ",");
}

int Up(const Invocation& invocation, const Arguments& arguments) {
  slurm::Needs needs{.node_counts = {ParseCount("--nodes", arguments.nodes)},
                     .gpus = 1,
                     .seconds = [](uint32_t, uint32_t) { return kPoolSeconds; }};
  if (!arguments.gpus.empty()) {
    needs.gpus = Lowercase(arguments.gpus) == "all"
                     ? slurm::kAll
                     : ParseCount("--gpus-per-node", arguments.gpus, 0, "all");
    needs.only_gpus = needs.gpus > 0;
  }
  const auto shapes = PlanJobs(invocation.place, arguments.options, needs);
  if (arguments.dry_run) {
    std::cout << BatchScripts(invocation.place, shapes, Purpose::kPool);
    return 0;
  }
  Table table{{"job_id", "partition", "gpu_type", "nodes"}};
  for (const auto& [job, shape] : SubmitJobs(invocation.place, shapes, Purpose::kPool)) {
    table.rows.push_back(
        {job.id(), job.partition(), TextOrNull(job.gpu_type()), int64_t{job.nodes()}});
  }
  invocation.Print(table);
  return 0;
}

int Status(const Invocation& invocation) {
  RequireOwnHome(invocation.place);
  Client client(invocation.place);
  const auto& home = client.Home();
  const bool used = std::filesystem::is_directory(home);
  Table open = used ? client.Query(store::OpenJobs()) : Table();
  std::erase_if(open.rows, [&](const Row& row) {
    return !slurm::IsReachable(TextOf(open.At(row, "cluster")));
  });
  const Table agents = used ? client.Query(store::AgentsByJob(slurm::ClusterName())) : Table();
  const slurm::Queue queue = MayHaveJobs(home) ? NoteEndedJobs(home, open) : slurm::ReadQueue();
  Table table{{"job_id", "kind", "partition", "gpus", "state", "reason", "start", "time_left",
               "node_list", "nodes", "agents", "campaigns", "runs", "log"}};
  for (const auto& [id, job] : queue) {
    const auto purpose = slurm::PurposeOf(home, job);
    const int64_t up =
        client.Live() ? ParseNumber<int64_t>(OfJob(agents, id, "agents")).value_or(0) : 0;
    if (job.HasEnded() || (!purpose && up == 0)) continue;
    Words gpus;
    for (const auto& [type, count] : job.gpus) gpus.push_back(Concat(count, " x ", type));
    const char* kind = !purpose ? "other" : purpose == Purpose::kPool ? "pool" : "campaign";
    table.rows.push_back({id, kind, job.partition, TextOrNull(Join(gpus, ", ")),
                          Lowercase(job.state), TextOrNull(job.reason), TextOrNull(job.start),
                          job.time_left, TextOrNull(job.node_list), int64_t{job.nodes}, up,
                          TextOrNull(OfJob(open, id, "campaign_id")),
                          TextOrNull(OfJob(agents, id, "runs")),
                          TextOrNull(purpose ? slurm::LogFile(home, id).string() : "")});
  }
  if (table.rows.empty() && !invocation.ForMachines()) {
    std::cerr << "this home has no jobs in the queue\n";
  } else {
    invocation.Print(table, {table.columns.begin(), table.columns.end() - 1});
  }
  return 0;
}

// Each agent leaves once its run has ended.
void Drain(Client& client, const slurm::Queue& jobs) {
  Words running, waiting;
  for (const auto& [id, job] : jobs) (job.state == "RUNNING" ? running : waiting).push_back(id);
  slurm::Cancel(waiting);
  slurm::Signal(running, "URG");
  for (std::string said;; SleepSeconds(0.5)) {
    const Table agents = client.Query(store::AgentsByJob(slurm::ClusterName()));
    Words runs;
    for (const std::string& id : running) runs.push_back(OfJob(agents, id, "runs"));
    std::erase(runs, "");
    if (runs.empty() || !client.Live()) return;
    if (std::exchange(said, Join(runs, ",")).empty()) {
      std::cerr << "waiting for " << said << " to end; `slurm down --now` would not\n";
    }
  }
}

int Down(const Invocation& invocation, const Arguments& arguments) {
  RequireOwnHome(invocation.place);
  Client client(invocation.place);
  const Words& named = invocation.words;
  slurm::Queue jobs = slurm::ReadQueue();
  slurm::RemoveOldScripts(client.Home(), jobs);
  std::erase_if(jobs, [&](const auto& entry) {
    return entry.second.HasEnded() || !slurm::PurposeOf(client.Home(), entry.second) ||
           (!named.empty() && std::ranges::count(named, entry.first) == 0);
  });
  for (const std::string& id : named) {
    if (jobs.contains(id)) continue;
    throw InputError("job " + id + " is not one that trainbench has queued for this home",
                     "see `trainbench slurm status`");
  }
  if (jobs.empty()) std::cerr << "this home has no jobs in the queue\n";
  if (!jobs.empty() && !arguments.now) Drain(client, jobs);
  EndJobs(client.Home(), jobs, "`trainbench slurm down` ended it");
  for (const auto& [id, job] : jobs) std::cout << "job " << id << " is ended\n";
  return 0;
}

}  // namespace

void DeclareSlurmCommands(Options app, Invocation& invocation) {
  const auto arguments = std::make_shared<Arguments>();
  Options group = app.Group("slurm", "Keep a pool of agents as Slurm jobs");
  group.Examples({"trainbench slurm up --partition gpu --nodes 2 --gpus-per-node 4",
                  "trainbench run resnet50 --nodes 1,2 --ranks-per-node 4",
                  "trainbench slurm down"});

  Options up =
      invocation.TableCommand(group, "up", "Submit jobs whose agents serve later runs",
                              [&invocation, arguments] { return Up(invocation, *arguments); });
  up.List("--partition", "PARTITION", arguments->options.partitions,
          "A job for each kind of node in each; gpu:a100 names one GPU type",
          /*required=*/true);
  up.Text("--nodes", "N", arguments->nodes, "Of each job (default: 1)");
  up.Text("--gpus-per-node", "N|all", arguments->gpus, "Default: 1 where there are any");
  arguments->options.DeclareShape(up);
  up.Flag("--dry-run", arguments->dry_run, "Print the batch scripts, and submit nothing");
  invocation.TakeCache(up);
  up.Examples(
      {"trainbench slurm up --partition gpu:a100 --nodes 2 --gpus-per-node 4 --time 2:00:00"});

  invocation
      .TableCommand(group, "status", "List the jobs, with their agents and runs",
                    [&invocation] { return Status(invocation); })
      .Examples({"trainbench slurm status --format json"});

  Options down =
      invocation.Command(group, "down", "Let running runs end, then end this home's jobs",
                         [&invocation, arguments] { return Down(invocation, *arguments); });
  down.List("job", "JOB", invocation.words,
            "Default: all that trainbench has queued for this home");
  down.Flag("--now", arguments->now, "Interrupt the running runs");
  down.Examples({"trainbench slurm down", "trainbench slurm down --now 4711"});
}

}  // namespace trainbench::cli
