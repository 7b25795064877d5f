// The commands slurm up, status and down.
#include <iostream>
#include <memory>

#include "coordinator/client/commands/commands.h"
#include "coordinator/client/slurm/slurm.h"

namespace trainbench::cli {
namespace {

using slurm::Slurm;

constexpr const char* kNoJobs = "this home has no jobs in the queue\n";

struct Arguments {
  slurm::SlurmOptions options{.default_idle_s = 600};
  bool dry_run = false;
  bool now = false;
};

int Up(const Invocation& invocation, const Arguments& arguments) {
  const Slurm slurm(invocation.place);
  if (arguments.dry_run) {
    std::cout << slurm.PoolScripts(arguments.options);
    return 0;
  }
  Table table{{"job_id", "partition", "gpu_type", "nodes"}};
  for (const v1::SlurmJob& job : slurm.StartPool(arguments.options)) {
    table.rows.push_back(
        {job.id(), job.partition(), job.gpu_type().empty() ? Cell() : job.gpu_type(), job.nodes()});
  }
  invocation.Print(table);
  return 0;
}

int Status(const Invocation& invocation) {
  const Table table = Slurm(invocation.place).Status();
  if (table.rows.empty() && !invocation.ForMachines()) {
    std::cerr << kNoJobs;
  } else {
    invocation.Print(table, {table.columns.begin(), table.columns.end() - 1});
  }
  return 0;
}

int Down(const Invocation& invocation, const Arguments& arguments) {
  const Words ended = Slurm(invocation.place).EndJobs(invocation.words, arguments.now);
  if (ended.empty()) std::cerr << kNoJobs;
  for (const std::string& id : ended) std::cout << "job " << id << " is ended\n";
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
  arguments->options.DeclareForPool(up);
  up.Flag("--dry-run", arguments->dry_run, "Print the batch scripts, and submit nothing");
  invocation.TakeCache(up);
  up.Examples(
      {"trainbench slurm up --partition gpu:a100 --nodes 2 --gpus-per-node 4 --time 2:00:00"});

  invocation
      .TableCommand(group, "status", "List the jobs, with their agents and runs",
                    [&invocation] { return Status(invocation); })
      .Examples({"trainbench slurm status --format json"});

  Options down = invocation.Command(
      group, "down", "Wait for the current runs to finish, then cancel this home's jobs",
      [&invocation, arguments] { return Down(invocation, *arguments); });
  down.List("job", "JOB", invocation.words,
            "The jobs to cancel (default: all that trainbench has queued for this home)");
  down.Flag("--now", arguments->now, "Interrupt the current runs instead of waiting for them");
  down.Examples({"trainbench slurm down", "trainbench slurm down --now 4711"});
}

}  // namespace trainbench::cli
