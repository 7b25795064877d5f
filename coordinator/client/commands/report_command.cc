#include <algorithm>
#include <iostream>
#include <memory>

#include "common/base/error.h"
#include "common/base/files.h"
#include "coordinator/client/commands/answers.h"
#include "coordinator/client/commands/commands.h"
#include "coordinator/client/report/report.h"
#include "coordinator/client/request/command_line.h"
#include "coordinator/client/request/earlier_campaign.h"
#include "coordinator/client/terminal/output.h"

namespace trainbench::cli {
namespace {

using namespace analysis;

// A slip such as `-o results.db` must destroy nothing.
void RefuseToOverwrite(const std::string& file) {
  const std::string suffix = Lowercase(std::filesystem::path(file).extension().string());
  std::error_code absent;
  if (std::filesystem::file_size(file, absent) > 0 && !absent && suffix != ".html" &&
      suffix != ".htm") {
    throw InputError(file + " exists and is no web page", "give a name that ends in .html");
  }
}

int WriteReport(const Invocation& invocation, const std::string& file) {
  if (file != "-") RefuseToOverwrite(file);
  Client client(invocation.place);
  const Words campaigns = invocation.Campaigns(client);
  const auto cases = Fetch(client, store::Cases(campaigns));
  const auto runs = Fetch(client, store::GoodRuns(campaigns));
  report::Material material{
      .campaigns = Fetch(client, store::Requests(campaigns)),
      .metrics = Fetch(client, store::CaseMetrics(campaigns)),
      .environments = Fetch(client, store::Environments(campaigns)),
      .runs = RefsTo(runs),
      .explained = Explained(client, campaigns, RefsTo(cases), kCasesAtOnce),
      .studies = StudySections(client, campaigns),
      .warnings = AllWarnings(client, campaigns, RefsTo(cases), RefsTo(runs))};
  material.compared = Compare(cases, material.metrics, material.runs);
  for (const store::CampaignRow& campaign : material.campaigns) {
    const v1::CampaignRequest request = StoredRequest(*campaign.request);
    if (request.has_plan()) material.plans.push_back(request.plan());
    std::ranges::move(CommandsOf(request), std::back_inserter(material.commands));
  }
  material.points = [&](const Words& run_ids, store::Quantity quantity) {
    return Fetch(client, store::Curves(run_ids, quantity));
  };
  const std::string html = RenderPage(ComposePage(material));
  if (file == "-") {
    std::cout << html;
    return 0;
  }
  WriteFileAtomically(std::filesystem::absolute(file), html);
  Say("wrote " + std::filesystem::absolute(file).string());
  return 0;
}

}  // namespace

void DeclareReport(Options app, Invocation& invocation) {
  const auto file = std::make_shared<std::string>("report.html");
  Options report = invocation.Command(
      app, "report", "Write one web page with findings and charts; it works offline",
      [&invocation, file] { return WriteReport(invocation, *file); });
  invocation.TakeCampaigns(report);
  report.Text("-o,--output", "FILE", *file, "Default: report.html; - for standard output");
  report.Examples({"trainbench report -o report.html", "trainbench report --all"});
}

}  // namespace trainbench::cli
