#include "coordinator/client/commands/answers.h"

#include <iostream>

#include "coordinator/client/analysis/presentation.h"
#include "coordinator/client/analysis/published.h"
#include "coordinator/client/analysis/utilisation.h"
#include "coordinator/client/analysis/warnings_text.h"
#include "coordinator/client/analysis/wording.h"
#include "coordinator/client/slurm/slurm.h"
#include "coordinator/client/studies/claims.h"
#include "coordinator/client/studies/studies.h"
#include "coordinator/client/terminal/output.h"
#include "coordinator/store/evidence.h"

namespace trainbench::cli {
namespace {

using namespace analysis;

void PrintProblemsOf(Client& client, const Words& campaigns, const CaseList& cases,
                     const RunList& runs) {
  std::cout.flush();
  for (const std::string& warning : AllWarnings(client, campaigns, cases, runs))
    Say("warning: " + warning);
  const auto outcome = [](const CaseRow& row) { return std::tie(row.state, row.detail); };
  for (const CaseList& alike : GroupBy(cases, outcome)) {
    const CaseRow& row = *alike[0];
    if (row.state == run::State::kFailed) Say("trainbench: " + *row.detail);
    if (row.state == run::State::kSucceeded && row.detail && row.reason != Reason::kUnsteady)
      Say("note: " + *row.detail);
  }
  for (const std::string& id : campaigns) slurm::Slurm(client).PrintUnmeasured(id);
}

}  // namespace

Words AllWarnings(Client& client, const Words& campaigns, const CaseList& cases,
                  const RunList& runs) {
  return WarningLines(cases, runs, store::FirstColumn(client.Query(store::Warnings(campaigns))));
}

std::vector<Explanation> Explained(Client& client, const Words& campaigns, const CaseList& cases,
                                   int64_t last_case, const std::string& only) {
  const auto by_id = IndexBy(cases, &CaseRow::case_id);
  const auto ceilings = Fetch(client, store::Ceilings());
  const auto is_chosen = [&](const RunRow& run) {
    return only.empty() || *run.run_id == only || *run.case_id == only;
  };
  // The rows that explain a case are many times its explanation, so few are read at a time.
  std::vector<Explanation> explained;
  explained.reserve(cases.size());
  for (int64_t first = 1; first <= last_case; first += kCasesAtOnce) {
    const store::CaseRange range{first, first + kCasesAtOnce - 1};
    const auto runs = Fetch(client, store::GoodRuns(campaigns, range));
    std::ranges::move(Explain(by_id, Where(RefsTo(runs), is_chosen),
                              Fetch(client, store::RankFigures(campaigns, range)), ceilings,
                              Fetch(client, store::StepDetails(campaigns, range))),
                      std::back_inserter(explained));
  }
  return explained;
}

std::vector<Section> StudySections(Client& client, const Words& campaigns) {
  std::vector<Section> sections;
  for (const store::CampaignRow& campaign : Fetch(client, store::Requests(campaigns))) {
    if (!studies::IsStudy(*campaign.study)) continue;  // It may be one of a later release.
    const auto cases = Fetch(client, store::Cases({*campaign.campaign_id}));
    const auto runs = Fetch(client, store::GoodRuns({*campaign.campaign_id}));
    std::ranges::move(studies::Repeat(*campaign.study, campaign.quick, RefsTo(cases), RefsTo(runs)),
                      std::back_inserter(sections));
  }
  return sections;
}

void PrintMfuNotes(const CaseList& cases) {
  if (const Words notes = MfuNotes(cases); !notes.empty()) Say(std::cout, "\n" + Join(notes, "\n"));
}

void PrintComparison(const Invocation& invocation, Client& client, const Words& campaigns,
                     const std::string& baseline) {
  const auto metrics = Fetch(client, store::CaseMetrics(campaigns));
  const auto runs = Fetch(client, store::GoodRuns(campaigns));
  Table answer = client.Query(store::Cases(campaigns));
  const auto cases = store::LoadRows<CaseRow>(answer);
  if (!invocation.ForMachines()) answer = {};  // That frees its memory.
  const ComparedCases compared = Compare(cases, metrics, RefsTo(runs), baseline);
  if (invocation.ForMachines()) {
    invocation.Print(Tabulate(compared, std::move(answer)));
  } else {
    std::vector<Section> sections = Present(compared, metrics);
    std::ranges::move(PublishedRates(compared.cases), std::back_inserter(sections));
    std::ranges::move(StudySections(client, campaigns), std::back_inserter(sections));
    PrintSections(sections, invocation.Format());
    PrintMfuNotes(compared.cases);
  }
  PrintProblemsOf(client, campaigns, compared.cases, RefsTo(runs));
}

void PrintProblems(Client& client, const Words& campaigns) {
  PrintProblemsOf(client, campaigns, RefsTo(Fetch(client, store::Cases(campaigns))),
                  RefsTo(Fetch(client, store::GoodRuns(campaigns))));
}

}  // namespace trainbench::cli
