#include "coordinator/client/commands/invocation.h"

#include <algorithm>
#include <iostream>

#include "common/base/error.h"
#include "common/base/ranges.h"
#include "common/protocol/secrets.h"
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

Options Invocation::VerdictCommand(Options app, const std::string& name, const std::string& summary,
                                   std::function<int()> run) {
  const Words formats = {"table", "json", "csv", "markdown", "junit", "prometheus"};
  Options command = Command(app, name, summary, [this, formats, run = std::move(run)] {
    if (std::ranges::count(formats, format) == 0) throw UnknownNameError("format", format, formats);
    return run();
  });
  command.Text("--format", "FORMAT", format,
               "table (default), json, csv or markdown; for verdicts also junit or prometheus");
  command.Suggest("--format", formats);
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
  command.List("campaign", "CAMPAIGN", words,
               "Ids, prefixes of ids, or names (default: the latest)");
  command.Flag("--all", all, "Every campaign");
}

Words Invocation::Campaigns(Client& client) const {
  if (all && !words.empty()) {
    throw InputError("--all excludes naming campaigns", "leave one of them out");
  }
  Words ids;
  if (all) return ids;
  for (const std::string& word : words.empty() ? Words{""} : words) {
    for (const std::string& one : CampaignsOf(client, FindCampaign(client, word))) {
      if (std::ranges::count(ids, one) == 0) ids.push_back(one);
    }
  }
  return ids;
}

Words CampaignsOf(Client& client, const std::string& id) {
  Words ids = store::FirstColumn(client.Query(store::CampaignsBehind(id)));
  ids.push_back(id);
  return ids;
}

std::string Invocation::CommandLine() const {
  return ValidUtf8(Secrets().Scrub("trainbench " + Join(Mapped(typed, ShellWord), " ")));
}

bool Invocation::ForMachines() const {
  return ForMonitoring() || Format() == TableFormat::kJson || Format() == TableFormat::kCsv;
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
