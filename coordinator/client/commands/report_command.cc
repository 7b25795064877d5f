#include "coordinator/client/commands/report_command.h"

#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <iostream>
#include <memory>

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/ranges.h"
#include "coordinator/client/check/records.h"
#include "coordinator/client/commands/answers.h"
#include "coordinator/client/commands/commands.h"
#include "coordinator/client/report/report.h"
#include "coordinator/client/request/command_line.h"
#include "coordinator/client/request/earlier_campaign.h"
#include "coordinator/client/terminal/output.h"

namespace trainbench::cli {
namespace {

using namespace analysis;

// The report shows so much of the checks before the chosen ones.
constexpr double kHistorySeconds = 90 * 86400;

// Gives the material the verdicts of the checks that these campaigns belong to, and returns the
// other campaigns. A check's few runs could seem to contradict its verdicts.
Words TakeChecks(Client& client, const Words& campaigns, report::Material& material) {
  std::set<store::Text> chosen, checks, parts;
  for (const store::CampaignRow& row : material.campaigns) chosen.insert(row.campaign_id);
  for (const store::CheckPartRow& part : Fetch(client, store::CheckParts())) {
    if (!chosen.contains(part.campaign_id)) continue;
    checks.insert(part.check_id);
    parts.insert(part.campaign_id);
  }
  if (checks.empty()) return campaigns;
  const auto id_of = [](const store::Text& id) { return *id; };
  material.health = LatestVerdicts(check::LoadVerdicts(client, {Mapped(checks, id_of)}));
  const NodeHealthRow last =
      std::ranges::max(material.health.nodes, {}, &NodeHealthRow::checked_at);
  material.checks =
      check::LoadVerdicts(client, {.age_s = std::time(nullptr) - last.checked_s + kHistorySeconds});
  const auto is_later = [&](const auto& row) { return row.checked_at > last.checked_at; };
  std::erase_if(material.checks.tests, is_later);
  std::erase_if(material.checks.nodes, is_later);
  // No campaign has this id, which keeps the list from standing for all.
  Words others = {"-"};
  for (const store::CampaignRow& row : material.campaigns) {
    if (!parts.contains(row.campaign_id)) others.push_back(*row.campaign_id);
  }
  return others;
}

}  // namespace

void RequireWritableFolderOf(const std::string& file) {
  const std::filesystem::path folder = std::filesystem::absolute(file).parent_path();
  if (access(folder.c_str(), W_OK | X_OK) != 0)
    throw InputError(SystemError("write " + file).what(), "name a file in a folder of your own");
}

// A slip such as `-o results.db` must destroy nothing.
void RefuseAsReport(const std::string& file) {
  const std::string suffix = Lowercase(std::filesystem::path(file).extension().string());
  std::error_code absent;
  if (std::filesystem::file_size(file, absent) > 0 && !absent && suffix != ".html" &&
      suffix != ".htm") {
    throw InputError(file + " exists and is no web page", "give a name that ends in .html");
  }
}

void WriteReport(Client& client, const Words& campaigns, const std::string& file) {
  report::Material material{.campaigns = Fetch(client, store::Requests(campaigns)),
                            .environments = Fetch(client, store::Environments(campaigns))};
  const Words others = TakeChecks(client, campaigns, material);
  const auto cases = Fetch(client, store::Cases(others));
  const auto runs = Fetch(client, store::GoodRuns(others));
  material.metrics = Fetch(client, store::CaseMetrics(others));
  material.runs = RefsTo(runs);
  material.explained = Explained(client, others, RefsTo(cases), kCasesAtOnce);
  material.studies = StudySections(client, others);
  material.warnings = AllWarnings(client, others, RefsTo(cases), RefsTo(runs));
  material.compared = Compare(cases, material.metrics, material.runs);
  const std::set<std::string> unchecked(others.begin(), others.end());
  for (const store::CampaignRow& campaign : material.campaigns) {
    const v1::CampaignRequest request = StoredRequest(*campaign.request);
    if (request.has_plan()) material.plans.push_back(request.plan());
    if (request.has_check() || material.health.nodes.empty() || unchecked.contains(request.id()))
      std::ranges::move(CommandsOf(request), std::back_inserter(material.commands));
  }
  material.points = [&](const Words& run_ids, store::Quantity quantity) {
    return Fetch(client, store::Curves(run_ids, quantity));
  };
  const std::string html = RenderPage(ComposePage(material));
  if (file == "-") {
    std::cout << html;
    return;
  }
  WriteFileAtomically(std::filesystem::absolute(file), html);
  Say("wrote " + std::filesystem::absolute(file).string());
}

void DeclareReport(Options app, Invocation& invocation) {
  const auto file = std::make_shared<std::string>("report.html");
  Options report = invocation.Command(
      app, "report", "Write one web page with findings and charts; it works offline",
      [&invocation, file] {
        if (*file != "-") RefuseAsReport(*file);
        Client client(invocation.place);
        WriteReport(client, invocation.Campaigns(client), *file);
        return 0;
      });
  invocation.TakeCampaigns(report);
  report.Text("-o,--output", "FILE", *file,
              "The file to write, or - for standard output (default: report.html)");
  report.Examples({"trainbench report -o report.html", "trainbench report --all"});
}

}  // namespace trainbench::cli
