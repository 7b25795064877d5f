#include <memory>

#include "common/base/error.h"
#include "common/base/quantities.h"
#include "coordinator/client/analysis/gate.h"
#include "coordinator/client/analysis/wording.h"
#include "coordinator/client/commands/answers.h"
#include "coordinator/client/commands/commands.h"
#include "coordinator/client/terminal/output.h"
#include "coordinator/store/evidence.h"

namespace trainbench::cli {
namespace {

using namespace analysis;

struct CompareArguments {
  std::string baseline;
  std::string tolerance;
};

Table GateTable(const Gate& gate) {
  CaseList cases;
  for (const GateRow& row : gate.rows) cases.push_back(row.before ? row.before : row.after);
  const Words labels = Labels(cases);
  return TableOf(gate.rows, [&](const GateRow& row) {
    NamedCells cells = {{"case_before", row.before ? row.before->case_id : Text()},
                        {"case_after", row.after ? row.after->case_id : Text()},
                        {"what", labels.empty() ? "" : labels[&row - gate.rows.data()]},
                        {"paired_devices", row.paired_devices}};
    AddEstimate(cells, "ratio", row.ratio);
    cells.emplace_back("verdict", row.verdict);
    return cells;
  });
}

int PrintGate(const Invocation& invocation, Client& client, const std::string& tolerance) {
  const double share = ParseShare("--fail-if-slower", tolerance);
  const Words ids = invocation.Campaigns(client);
  if (ids.size() != 2) {
    throw InputError("--fail-if-slower compares two different campaigns",
                     "name the earlier one, then the later one");
  }
  const auto side = [&](const std::string& id) {
    return GateSide{Fetch(client, store::Cases({id})), Fetch(client, store::GoodRuns({id})),
                    Fetch(client, store::Environments({id}))};
  };
  const GateSide before = side(ids[0]), after = side(ids[1]);
  const Gate gate = JudgeUpgrade(before, after, share);
  invocation.Print(GateTable(gate));
  std::ostream& out = invocation.BelowTable();
  for (const std::string& change : gate.changes) Say(out, "changed: " + change);
  if (gate.changes.empty()) Say(out, "No version or library setting has changed.");
  Say(out, gate.verdict == GateVerdict::kPass
               ? "pass: no case is more than " + PercentText(share) + " slower"
           : gate.verdict == GateVerdict::kFail
               ? "fail: a case is more than " + PercentText(share) + " slower, or no longer works"
               : "inconclusive: measure both sides with the same settings and with --repeat auto");
  return gate.verdict == GateVerdict::kPass ? 0 : 1;
}

int RunCompare(const Invocation& invocation, const CompareArguments& arguments) {
  Client client(invocation.place);
  if (!arguments.tolerance.empty()) return PrintGate(invocation, client, arguments.tolerance);
  PrintComparison(invocation, client, invocation.Campaigns(client), arguments.baseline);
  return 0;
}

}  // namespace

void DeclareCompare(Options app, Invocation& invocation) {
  const auto arguments = std::make_shared<CompareArguments>();
  Options compare = invocation.TableCommand(
      app, "compare", "Set cases side by side, with 95 % intervals",
      [&invocation, arguments] { return RunCompare(invocation, *arguments); });
  invocation.TakeCampaigns(compare);
  compare.Text("--baseline", "CASE", arguments->baseline,
               "Default: the first case with the fewest ranks");
  compare.Text("--fail-if-slower", "PERCENT", arguments->tolerance,
               "Exit 1 unless the second campaign is surely within this of the first");
  compare.Examples(
      {"trainbench compare --baseline c2", "trainbench compare before after --fail-if-slower 5%"});
}

}  // namespace trainbench::cli
