#include <algorithm>
#include <iostream>
#include <memory>

#include "common/base/error.h"
#include "common/base/files.h"
#include "coordinator/client/analysis/comparison.h"
#include "coordinator/client/commands/answers.h"
#include "coordinator/client/commands/commands.h"
#include "coordinator/client/report/report.h"
#include "coordinator/client/request/command_line.h"
#include "coordinator/client/request/earlier_campaign.h"
#include "coordinator/client/terminal/output.h"
#include "coordinator/store/evidence.h"

namespace trainbench::cli {
namespace {

using namespace analysis;

// So that a slip such as `-o results.db` destroys nothing.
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
  report::Material material{.campaigns = client.Query(store::Requests(campaigns)),
                            .metrics = client.Query(store::CaseMetrics(campaigns)),
                            .runs = client.Query(store::RunRates(campaigns)),
                            .environments = client.Query(store::Environments(campaigns))};
  material.compared =
      Compare(client.Query(store::CaseFacts(campaigns)), material.metrics, material.runs, "");
  material.explained = Explained(client, campaigns, kCasesAtOnce);
  material.studies = StudySections(client, campaigns);
  material.warnings = AllWarnings(client, campaigns, material.compared, material.runs);
  for (const Record& campaign : RecordsOf(material.campaigns)) {
    std::ranges::move(CommandsOf(StoredRequest(campaign.Text("request"))),
                      std::back_inserter(material.commands));
  }
  material.loss = [&](const Words& runs) { return client.Query(store::LossCurves(runs)); };
  material.accuracy = [&](const Words& runs) { return client.Query(store::AccuracyCurves(runs)); };
  material.telemetry = [&](const Words& runs) {
    return client.Query(store::TelemetryCurves(runs));
  };
  const std::string html = RenderPage(ComposePage(material));
  if (file == "-") return std::cout << html, 0;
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
