#include <algorithm>
#include <iostream>

#include "common/base/error.h"
#include "coordinator/client/analysis/explanation.h"
#include "coordinator/client/analysis/findings.h"
#include "coordinator/client/analysis/sweeps.h"
#include "coordinator/client/analysis/wording.h"
#include "coordinator/client/commands/answers.h"
#include "coordinator/client/commands/commands.h"
#include "coordinator/client/terminal/output.h"
#include "coordinator/store/evidence.h"

namespace trainbench::cli {
namespace {

using namespace analysis;

// Cases with the same verdict in the same words are named together.
void PrintLimits(const Table& explained, const Table& cases) {
  constexpr size_t kMostListed = 12;
  const std::map<std::string, std::string> without_gain = GpusWithoutGain(RecordsOf(cases));
  const std::vector<Records> groups = GroupBy(RecordsOf(explained), {"limit", "evidence", "next"});
  const CaseIds names(RecordsOf(cases));
  for (size_t i = 0; i < std::min(groups.size(), kMostListed); ++i) {
    const Record& step = groups[i].front();
    Words ids;
    for (const Record& of : groups[i]) ids.push_back(names.Of(of));
    std::string text = "\n" + Join(ids, ", ") + ": the limit is " + step.Text("limit") + ": " +
                       step.Text("evidence") + ".";
    const auto gain = without_gain.find(step.Text("case_id"));
    if (gain != without_gain.end() && step.Text("limit") != "unknown" &&
        step.Text("limit") != "compute")
      text += " " + gain->second;
    Say(std::cout, text + "\n  Next: " + step.Text("next"));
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
  const Table cases = client.Query(store::CaseFacts(campaigns));
  const Table explained =
      Explained(client, campaigns, std::ssize(cases.rows), found.rows.empty() ? "" : word);
  if (explained.rows.empty()) {
    throw InputError("no run of a model or a script has succeeded there",
                     "see `trainbench status` and `trainbench logs`");
  }
  if (invocation.ForMachines()) return invocation.Print(explained), 0;
  PrintSections(PresentExplanations(explained, cases), invocation.Format());
  PrintLimits(explained, cases);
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
