#include "coordinator/client/commands/invocation.h"

#include <algorithm>
#include <iostream>

#include "common/base/error.h"
#include "coordinator/client/analysis/wording.h"
#include "coordinator/store/queries.h"

namespace trainbench::cli {

Options Invocation::Command(Options app, const std::string& name, const std::string& summary,
                            std::function<int()> run) {
  const Options command =
      app.Command(name, summary, [this, run = std::move(run)] { action = run; });
  TakePlace(command);
  return command;
}

Options Invocation::TableCommand(Options app, const std::string& name, const std::string& summary,
                                 std::function<int()> run) {
  Options command = Command(app, name, summary, [this, run = std::move(run)] {
    Format();
    return run();
  });
  command.Text("--format", "FORMAT", format, "table (default), json, csv or markdown");
  command.Suggest("--format", {"table", "json", "csv", "markdown"});
  return command;
}

void Invocation::TakePlace(Options command) {
  command.Text("--home", "DIR", place.home, "Where results are kept (default: TRAINBENCH_HOME)");
  command.Text("--connect", "FILE", place.connect, "A copy of a coordinator's connection.json");
}

void Invocation::TakeCache(Options command) {
  command.Text("--cache", "DIR", place.cache,
               "Where downloads and decoded data go (default: TRAINBENCH_CACHE)");
}

void Invocation::TakeCampaigns(Options command) {
  command.List("campaign", "CAMPAIGN", words, "Ids, their starts, or names (default: the latest)");
  command.Flag("--all", all, "Every campaign");
}

Words Invocation::Campaigns(Client& client) const {
  if (all && !words.empty()) {
    throw InputError("--all excludes naming campaigns", "leave one of them out");
  }
  Words ids;
  if (all) return ids;
  for (const std::string& word : words.empty() ? Words{""} : words) {
    const std::string id = FindCampaign(client, word);
    Words own = store::FirstColumn(client.Query(store::CampaignsOfPlan(id)));
    own.push_back(id);
    for (const std::string& one : own) {
      if (std::ranges::count(ids, one) == 0) ids.push_back(one);
    }
  }
  return ids;
}

bool Invocation::ForMachines() const {
  return Format() == TableFormat::kJson || Format() == TableFormat::kCsv;
}

void Invocation::Print(const Table& table) const {
  if (ForMachines()) {
    Write(std::cout, table, Format());
    return;
  }
  Table shown = table.WithoutEmptyColumns();
  std::ranges::transform(shown.columns, shown.columns.begin(), analysis::Heading);
  Write(std::cout, shown, Format());
}

void Invocation::Print(const Table& table, const Words& brief) const {
  if (ForMachines()) return Print(table);
  Print(table.Select(brief));
}

std::ostream& Invocation::BelowTable() const {
  return ForMachines() ? std::cerr : std::cout << '\n';
}

}  // namespace trainbench::cli
