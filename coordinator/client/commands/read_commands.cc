// The commands that list what is stored: status, logs, agents, results and sql.
#include <iostream>
#include <memory>

#include "common/base/text.h"
#include "coordinator/client/analysis/utilisation.h"
#include "coordinator/client/analysis/wording.h"
#include "coordinator/client/commands/commands.h"
#include "coordinator/client/terminal/output.h"
#include "coordinator/store/queries.h"

namespace trainbench::cli {
namespace {

using scheduler::Axis;

// Returns the columns `brief`, which have the settings `shown`, and one for the others that vary.
Table BriefRuns(Client& client, const Words& campaigns, Words brief, store::Axes shown) {
  auto labels = analysis::VaryingSettings(Fetch(client, store::AskedSettings(campaigns)), shown);
  brief.insert(brief.begin() + 2, "case_id");
  Table runs = client.Query(store::Results(campaigns)).Select(brief);
  runs.columns[2] = "varying";
  for (Row& run : runs.rows) run[2] = analysis::TextOrNull(labels[store::Text(run[2])]);
  return runs;
}

// Empties those of the columns that are the same in all rows, and returns what they said.
Words TakeShared(Table& table, const Words& columns) {
  Words shared;
  for (const std::string& column : table.rows.empty() ? Words() : columns) {
    const size_t i = table.Index(column);
    const Cell first = table.rows[0][i];
    if (std::ranges::any_of(table.rows, [&](const Row& row) { return row[i] != first; })) continue;
    if (first != Cell()) shared.push_back(Concat(analysis::Heading(column), ' ', TextOf(first)));
    for (Row& row : table.rows) row[i] = Cell();
  }
  return shared;
}

int Status(const Invocation& invocation) {
  constexpr int kLatest = 10;
  Client client(invocation.place);
  if (invocation.words.empty()) {
    invocation.Print(client.Query(store::CampaignOverview(invocation.all ? -1 : kLatest)));
  } else if (invocation.ForMachines()) {
    invocation.Print(client.Query(store::Results(invocation.Campaigns(client))));
  } else {
    invocation.Print(BriefRuns(
        client, invocation.Campaigns(client),
        {"run_id", "workload", "node", "device", "threads", "repeat", "state", "reason", "detail"},
        {Axis::kWorkload, Axis::kDevice, Axis::kThreads}));
  }
  if (!client.MayBeServed()) std::cerr << "no coordinator is running\n";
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
    Say(client.MayBeServed() ? "the coordinator cannot be asked which agents are up"
                             : "no coordinator is running");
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
  const Words campaigns = invocation.Campaigns(client);
  if (invocation.ForMachines()) {
    invocation.Print(client.Query(store::Results(campaigns)));
    return 0;
  }
  Table runs =
      BriefRuns(client, campaigns, {"run_id",        "workload",       "data",
                                    "node",          "device",         "tuning",
                                    "precision",     "threads",        "ranks",
                                    "global_batch",  "state",          "reason",
                                    "samples_per_s", "tokens_per_s",   "tokens_per_s_per_device",
                                    "mfu",           "peak_source",    "train_s",
                                    "test_accuracy", "peak_ram_bytes", "peak_device_bytes"},
                {Axis::kWorkload, Axis::kData, Axis::kDevice, Axis::kTuning, Axis::kPrecision,
                 Axis::kThreads, Axis::kRanks});
  const bool several_ranks =
      std::ranges::any_of(runs.rows, [&](const Row& run) { return runs.At(run, "ranks") != 1; });
  const size_t memory = runs.Index("peak_ram_bytes");
  for (Row& run : runs.rows) {
    run[memory] = analysis::PeakMemory(FromName<run::Device>(TextOf(runs.At(run, "device"))),
                                       NumberOf(run[memory]), NumberOf(run[memory + 1]));
    Cell& mfu = run[runs.Index("mfu")];
    mfu = analysis::Shown(NumberOf(mfu), analysis::MfuText);
    if (!several_ranks) run[runs.Index("tokens_per_s_per_device")] = Cell();
  }
  runs = analysis::ColumnsBefore(std::move(runs), "peak_device_bytes");
  runs.columns[memory] = "peak_memory";
  // With all of these, the table would not fit a terminal.
  const Words shared =
      TakeShared(runs, {"data", "tuning", "precision", "threads", "ranks", "peak_source"});
  invocation.Print(runs);
  if (!shared.empty()) Say(invocation.BelowTable(), "All have " + Join(shared, ", ") + ".");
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
      invocation.TableCommand(app, "status", "List recent campaigns, or the runs of the named ones",
                              [&invocation] { return Status(invocation); });
  status.List("campaign", "CAMPAIGN", invocation.words, "Ids, prefixes of ids, or names");
  status.Flag("--all", invocation.all, "Every campaign, not only the latest ten");
  status.Examples({"trainbench status", "trainbench status 3f9a"});

  Options logs =
      invocation.Command(app, "logs", "Print the output of the processes of a run or campaign",
                         [&invocation, word] { return Logs(invocation, *word); });
  logs.Text("what", "RUN|CAMPAIGN", *word, "Default: the latest campaign");
  logs.Examples({"trainbench logs", "trainbench logs 3f9a51c07be2-r4"});

  Options agents = invocation.TableCommand(app, "agents", "List the agents and their hardware",
                                           [&invocation] { return Agents(invocation); });
  agents.Flag("--all", invocation.all, "Also list the agents that have left");
  agents.Examples({"trainbench agents --format json"});

  Options results =
      invocation.TableCommand(app, "results", "List runs; JSON and CSV have every column",
                              [&invocation] { return Results(invocation); });
  invocation.TakeCampaigns(results);
  results.Examples({"trainbench results --all --format csv > results.csv"});

  Options sql = invocation.TableCommand(app, "sql", "Run a read-only SQL query on the results",
                                        [&invocation, word] { return Sql(invocation, *word); });
  sql.Text("query", "SQL", *word,
           "Views: results, cases, metrics, windows, epochs, telemetry, ranks, nodes, logs, "
           "scripts, campaigns, jobs, predictions, health, node_health, inspections",
           /*required=*/true);
  sql.Examples({"trainbench sql 'SELECT node, avg(samples_per_s) FROM results GROUP BY node'",
                "trainbench sql 'PRAGMA table_info(results)'"});
}

}  // namespace trainbench::cli
