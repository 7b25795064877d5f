#include "coordinator/client/commands/answers.h"

#include <algorithm>
#include <iostream>
#include <set>

#include "coordinator/client/analysis/comparison.h"
#include "coordinator/client/analysis/explanation.h"
#include "coordinator/client/analysis/warnings.h"
#include "coordinator/client/slurm/jobs.h"
#include "coordinator/client/studies/claims.h"
#include "coordinator/client/studies/studies.h"
#include "coordinator/client/terminal/output.h"
#include "coordinator/store/evidence.h"

namespace trainbench::cli {
namespace {

using namespace analysis;

void PrintProblemsOf(Client& client, const Words& campaigns, const Table& cases,
                     const Table& runs) {
  std::cout.flush();
  for (const std::string& warning : AllWarnings(client, campaigns, cases, runs))
    Say("warning: " + warning);
  for (const Records& alike : GroupBy(RecordsOf(cases), {"state", "detail"})) {
    const std::string state = alike[0].Text("state"), detail = alike[0].Text("detail");
    if (state == "failed") Say("trainbench: " + detail);
    if (state == "succeeded" && !detail.empty()) Say("note: " + detail);
  }
  for (const std::string& id : campaigns) PrintUnmeasured(client, id);
}

}  // namespace

Words AllWarnings(Client& client, const Words& campaigns, const Table& cases, const Table& runs) {
  // A campaign that has ended has these stored too, but without their cases.
  const CaseWarnings by_case = WarningsByCase(cases, runs);
  std::set<std::string> known;
  for (const auto& of_one_sort : by_case) {
    for (const auto& [id, text] : of_one_sort) known.insert(text);
  }
  Words warnings;
  for (const Row& row : client.Query(store::Warnings(campaigns)).rows) {
    for (const std::string& warning : Split(TextOf(row[0]), '\n')) {
      if (known.insert(warning).second) warnings.push_back(warning);
    }
  }
  std::ranges::move(Summarise(by_case, cases), std::back_inserter(warnings));
  return warnings;
}

Table Explained(Client& client, const Words& campaigns, int64_t last_case,
                const std::string& only) {
  // What explains a case is many times its explanation, so it is read for a few at a time.
  const Table ceilings = client.Query(store::Ceilings());
  Table explained;
  for (int64_t first = 1; first <= std::max<int64_t>(1, last_case); first += kCasesAtOnce) {
    const store::CaseRange range{first, first + kCasesAtOnce - 1};
    Table runs = client.Query(store::GoodRuns(campaigns, range));
    std::erase_if(runs.rows, [&](const Row& row) {
      return !only.empty() && TextOf(runs.At(row, "run_id")) != only &&
             TextOf(runs.At(row, "case_id")) != only;
    });
    Table part = Explain(runs, client.Query(store::RankFigures(campaigns, range)), ceilings);
    explained.columns = part.columns;
    std::ranges::move(part.rows, std::back_inserter(explained.rows));
  }
  return explained;
}

std::vector<Section> StudySections(Client& client, const Words& campaigns) {
  std::vector<Section> sections;
  const Table found = client.Query(store::Studies(campaigns));
  for (const Record& campaign : RecordsOf(found)) {
    if (!studies::IsStudy(campaign.Text("study"))) continue;  // From a later release.
    const Table cases = client.Query(store::CaseFacts({campaign.Text("campaign_id")}));
    const Table runs = client.Query(store::GoodRuns({campaign.Text("campaign_id")}));
    const auto [figures, claims] = studies::Repeat(
        campaign.Text("study"), campaign.Number("quick") != 0, RecordsOf(cases), RecordsOf(runs));
    sections.insert(sections.end(), {figures, claims});
  }
  return sections;
}

void PrintComparison(const Invocation& invocation, Client& client, const Words& campaigns,
                     const std::string& baseline) {
  const Table metrics = client.Query(store::CaseMetrics(campaigns));
  const Table runs = client.Query(store::RunRates(campaigns));
  const Table compared = Compare(client.Query(store::Cases(campaigns)), metrics, runs, baseline);
  if (invocation.ForMachines()) {
    invocation.Print(compared);
  } else {
    std::vector<Section> sections = Present(compared, metrics);
    std::ranges::move(StudySections(client, campaigns), std::back_inserter(sections));
    PrintSections(sections, invocation.Format());
  }
  PrintProblemsOf(client, campaigns, compared, runs);
}

void PrintProblems(Client& client, const Words& campaigns) {
  PrintProblemsOf(client, campaigns, client.Query(store::Cases(campaigns)),
                  client.Query(store::RunRates(campaigns)));
}

}  // namespace trainbench::cli
