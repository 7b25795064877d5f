// The commands that list what is stored: status, logs, agents, results and sql.
#include <iostream>
#include <memory>

#include "common/base/text.h"
#include "coordinator/client/analysis/wording.h"
#include "coordinator/client/commands/commands.h"
#include "coordinator/client/terminal/output.h"
#include "coordinator/store/queries.h"

namespace trainbench::cli {
namespace {

using scheduler::Axis;

// People see the columns `brief`, which have the settings `shown`, and the others that vary.
void PrintRuns(const Invocation& invocation, Client& client, Words brief, store::Axes shown) {
  const Words campaigns = invocation.Campaigns(client);
  if (invocation.ForMachines()) return invocation.Print(client.Query(store::Results(campaigns)));
  auto labels = analysis::VaryingSettings(Fetch(client, store::AskedSettings(campaigns)), shown);
  brief.insert(brief.begin() + 2, "case_id");
  Table runs = client.Query(store::Results(campaigns)).Select(brief);
  runs.columns[2] = "varying";
  for (Row& run : runs.rows) run[2] = analysis::TextOrNull(labels[store::Text(run[2])]);
  invocation.Print(runs);
}

int Status(const Invocation& invocation) {
  constexpr int kLatest = 10;
  Client client(invocation.place);
  if (invocation.words.empty()) {
    invocation.Print(client.Query(store::CampaignOverview(invocation.all ? -1 : kLatest)));
  } else {
    PrintRuns(
        invocation, client,
        {"run_id", "workload", "node", "device", "threads", "repeat", "state", "reason", "detail"},
        {Axis::kWorkload, Axis::kDevice, Axis::kThreads});
  }
  if (!client.Live() && !client.SawSuspension()) std::cerr << "no coordinator is running\n";
  return 0;
}

int Logs(const Invocation& invocation, const std::string& word) {
  Client client(invocation.place);
  auto runs = Fetch(client, store::FindRun(word));
  if (runs.empty()) runs = Fetch(client, store::Results({FindCampaign(client, word)}));
  bool any = false;
  for (const store::ResultRow& run : runs) {
    const auto print = [&](const std::string& source, const std::string& text) {
      Say(std::cout, Concat(run.run_id, source, ": ", text));
      any = true;
    };
    if (run.started_at) {
      for (const store::LogRow& log : Fetch(client, store::Logs(*run.run_id)))
        print(Concat(" rank ", log.rank), *log.line);
    }
    if (run.state == run::State::kFailed) print(" failed", *run.detail);
  }
  if (!any) std::cerr << "nothing was logged\n";
  return 0;
}

int Agents(const Invocation& invocation) {
  Client client(invocation.place);
  Table agents =
      analysis::ColumnsBefore(client.Query(store::Agents(invocation.all)), "lacks_worker");
  if (!client.Live()) {
    Say("no coordinator is running");
  } else if (agents.rows.empty()) {
    Say("no agent has joined; start trainbench-agent on each machine to be measured");
  }
  for (Row& agent : agents.rows) {
    Cell& state = agent[agents.Index("state")];
    if (!client.Live() && state == Name(store::AgentState::kUp)) state = "unknown";
  }
  invocation.Print(agents,
                   {"agent", "state", "run_id", "host", "hardware", "partition", "job_id", "tags",
                    "driver_version", "framework_version", "frameworks", "problem"});
  return 0;
}

int Results(const Invocation& invocation) {
  Client client(invocation.place);
  PrintRuns(
      invocation, client,
      {"run_id", "workload", "data", "node", "device", "tuning", "precision", "threads", "ranks",
       "global_batch", "state", "reason", "samples_per_s", "train_s", "test_accuracy"},
      {Axis::kWorkload, Axis::kData, Axis::kDevice, Axis::kTuning, Axis::kPrecision, Axis::kThreads,
       Axis::kRanks});
  return 0;
}

int Sql(const Invocation& invocation, const std::string& sql) {
  // The columns are the user's own, so they stay as they are.
  Write(std::cout, Client(invocation.place).Query({.sql = sql, .bounded = true}),
        invocation.Format());
  return 0;
}

}  // namespace

void DeclareReadCommands(Options app, Invocation& invocation) {
  const auto word = std::make_shared<std::string>();

  Options status =
      invocation.TableCommand(app, "status", "List recent campaigns, or the runs of some",
                              [&invocation] { return Status(invocation); });
  status.List("campaign", "CAMPAIGN", invocation.words, "Ids, their starts, or names");
  status.Flag("--all", invocation.all, "Every campaign, not only the latest ten");
  status.Examples({"trainbench status", "trainbench status 3f9a"});

  Options logs = invocation.Command(app, "logs", "Print what the processes of runs wrote",
                                    [&invocation, word] { return Logs(invocation, *word); });
  logs.Text("what", "RUN|CAMPAIGN", *word, "Default: the latest campaign");
  logs.Examples({"trainbench logs", "trainbench logs 3f9a51c07be2-r4"});

  Options agents = invocation.TableCommand(app, "agents", "List the agents and their hardware",
                                           [&invocation] { return Agents(invocation); });
  agents.Flag("--all", invocation.all, "Also those that have left");
  agents.Examples({"trainbench agents --format json"});

  Options results =
      invocation.TableCommand(app, "results", "List runs; JSON and CSV have every column",
                              [&invocation] { return Results(invocation); });
  invocation.TakeCampaigns(results);
  results.Examples({"trainbench results --all --format csv > results.csv"});

  Options sql = invocation.TableCommand(app, "sql", "Query the results; nothing can be changed",
                                        [&invocation, word] { return Sql(invocation, *word); });
  sql.Text("query", "SQL", *word,
           "Views: results, cases, metrics, windows, epochs, telemetry, ranks, nodes, logs, "
           "scripts, campaigns, jobs",
           /*required=*/true);
  sql.Examples({"trainbench sql 'SELECT node, avg(samples_per_s) FROM results GROUP BY node'",
                "trainbench sql 'PRAGMA table_info(results)'"});
}

}  // namespace trainbench::cli
