#include <iostream>

#include "common/base/error.h"
#include "coordinator/client/analysis/explanation_text.h"
#include "coordinator/client/analysis/findings.h"
#include "coordinator/client/analysis/step_details.h"
#include "coordinator/client/analysis/sweeps.h"
#include "coordinator/client/analysis/wording.h"
#include "coordinator/client/commands/answers.h"
#include "coordinator/client/commands/commands.h"
#include "coordinator/client/terminal/output.h"
#include "coordinator/store/evidence.h"

namespace trainbench::cli {
namespace {

using namespace analysis;

constexpr size_t kMostListed = 12;

// Cases with the same verdict in the same words are named together. Advice is slow to find, so it
// stops once there are more groups than are listed.
std::vector<Refs<Explanation>> Groups(const std::vector<Explanation>& explained,
                                      const StepAdvice& advice) {
  const auto verdict = [](const Explanation& step) {
    return std::tuple(step.limit, Evidence(step), Remark(step));
  };
  std::vector<Refs<Explanation>> groups;
  for (const Refs<Explanation>& alike : GroupBy(RefsTo(explained), verdict)) {
    if (groups.size() > kMostListed) break;
    const auto next = [&](const Explanation& step) -> std::string {
      return advice.Next(step).Text();
    };
    std::ranges::move(GroupBy(alike, next), std::back_inserter(groups));
  }
  return groups;
}

void PrintLimits(const std::vector<Explanation>& explained, const CaseList& cases,
                 const StepAdvice& advice) {
  const auto without_gain = GpusWithoutGain(cases);
  const auto groups = Groups(explained, advice);
  const CaseIds names(cases);
  for (size_t i = 0; i < std::min(groups.size(), kMostListed); ++i) {
    const Explanation& step = *groups[i][0];
    Words ids;
    for (const Explanation* member : groups[i]) ids.push_back(names.Of(member->row));
    std::string text = Concat('\n', Join(ids, ", "), ": the limit is ", LimitText(step.limit), ": ",
                              Evidence(step), ".");
    if (const std::string remark = Remark(step); !remark.empty()) text += " " + remark;
    if (without_gain.contains(step.row) && step.IsLimitKnown() && step.limit != Limit::kCompute)
      text += " " + without_gain.at(step.row);
    if (const Advice next = advice.Next(step)) text += "\n  Next: " + next.Text();
    Say(std::cout, text);
  }
  if (groups.size() > kMostListed)
    Say(std::cout, "\nFor the others, name a case's id, or use --format json.");
}

int PrintExplanation(const Invocation& invocation) {
  Client client(invocation.place);
  const std::string word = invocation.words.size() == 1 ? invocation.words[0] : "";
  Table found = client.Query(store::FindRun(word));
  if (found.rows.empty()) found = client.Query(store::FindCase(word));
  const Words campaigns = found.rows.empty()
                              ? invocation.Campaigns(client)
                              : Words{TextOf(found.At(found.rows[0], "campaign_id"))};
  const std::vector<CaseRow> rows = Fetch(client, store::Cases(campaigns));
  const CaseList cases = RefsTo(rows);
  const std::vector<Explanation> explained =
      Explained(client, campaigns, cases, std::ssize(cases), found.rows.empty() ? "" : word);
  if (explained.empty()) {
    const auto is_meant = [&](const CaseRow& row) {
      return row.unsteady_runs > 0 && RunsModel(row);
    };
    if (const CaseList unsteady = Where(cases, is_meant); !unsteady.empty())
      throw InputError("no steady run is there to explain", *unsteady[0]->unsteady_detail);
    const bool has_figures = Where(cases, RunsModel).empty() && !Measured(cases).empty();
    throw InputError("no run of a model or a script has succeeded there",
                     has_figures ? "`trainbench compare` shows what was measured"
                                 : "see `trainbench status` and `trainbench logs`");
  }
  Advisor advisor = AdvisorOf(client, campaigns, cases);
  const StepAdvice advice(advisor, explained);
  if (invocation.ForMachines()) {
    invocation.Print(Tabulate(explained, advice));
    return 0;
  }
  PrintSections(Present(ByCase(explained), cases), invocation.Format());
  CaseList shown;
  for (const Explanation& step : explained) shown.push_back(step.row);
  PrintMfuNotes(shown);
  if (const std::string note = StepNote(explained); !note.empty()) Say(std::cout, "\n" + note);
  PrintLimits(explained, cases, advice);
  for (const Section& section : PresentDetails(ByCase(explained), cases)) {
    std::cout << '\n';
    PrintSections({section}, invocation.Format());
  }
  if (!found.rows.empty()) return 0;
  const Words findings = SweepFindings(cases);
  if (!findings.empty()) Say(std::cout, "\n" + Join(findings, "\n"));
  for (const Section& section : Sensitivities(cases)) {
    std::cout << '\n';
    PrintSections({section}, invocation.Format());
  }
  return 0;
}

}  // namespace

void DeclareExplain(Options app, Invocation& invocation) {
  Options explain = invocation.TableCommand(
      app, "explain", "Say where a step's time goes, what limits it, and what to try",
      [&invocation] { return PrintExplanation(invocation); });
  explain.List("what", "RUN|CASE|CAMPAIGN", invocation.words, "Default: the latest campaign");
  explain.Flag("--all", invocation.all, "Every campaign");
  explain.Examples({"trainbench explain", "trainbench explain 3f9a51c07be2-r4"});
}

}  // namespace trainbench::cli
