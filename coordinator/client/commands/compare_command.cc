#include <iostream>
#include <memory>

#include "common/base/error.h"
#include "common/base/quantities.h"
#include "common/base/ranges.h"
#include "coordinator/client/analysis/gate.h"
#include "coordinator/client/analysis/wording.h"
#include "coordinator/client/commands/answers.h"
#include "coordinator/client/commands/commands.h"
#include "coordinator/client/terminal/monitoring.h"
#include "coordinator/client/terminal/output.h"
#include "coordinator/store/evidence.h"

namespace trainbench::cli {
namespace {

using namespace analysis;

struct CompareArguments {
  std::string baseline;
  std::string tolerance;
};

// A row that pools several nodes must not bear the name of the first.
Words LabelsOf(const Gate& gate) {
  const std::vector<CaseRow> cases = Mapped(gate.rows, [](const GateRow& row) {
    CaseRow shown = *(row.before ? row.before : row.after);
    if (row.pools_nodes) shown.node = "all of " + *shown.hardware;
    if (!row.device.empty()) shown.node = row.device;
    return shown;
  });
  return Labels(RefsTo(cases));
}

Table GateTable(const Gate& gate) {
  const Words labels = LabelsOf(gate);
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

TestCase::Status StatusOf(GateVerdict verdict) {
  using enum GateVerdict;
  using enum TestCase::Status;
  if (verdict == kPass) return kPassed;
  if (verdict == kFail) return kFailure;
  return verdict == kInconclusive || verdict == kOtherWork ? kError : kSkipped;
}

// The whole gate is a test too, since it can be inconclusive where no row is.
void PrintForMonitoring(const Invocation& invocation, const Gate& gate,
                        const std::string& summary) {
  const Words labels = LabelsOf(gate);
  std::vector<TestCase> cases;
  Gauges gauges;
  for (size_t i = 0; i < gate.rows.size(); ++i) {
    const GateRow& row = gate.rows[i];
    const std::string workload = *(row.before ? row.before : row.after)->workload;
    cases.push_back({workload, labels[i], StatusOf(row.verdict), Name(row.verdict),
                     row.ratio ? TimesText(*row.ratio) + " as fast as before" : Name(row.verdict)});
    const Gauges::Labels which = {{"workload", workload}, {"what", labels[i]}};
    gauges.Set("gate_case_passed", "1 if the case passed the gate, and otherwise 0.", which,
               row.verdict == GateVerdict::kPass);
    if (row.ratio)
      gauges.Set("gate_speed_ratio", "The case's rate over the earlier one.", which,
                 row.ratio->value);
  }
  cases.push_back({"gate", "all cases", StatusOf(gate.verdict), Name(gate.verdict), summary});
  gauges.Set("gate_passed", "1 if the gate passed, and otherwise 0.", {},
             gate.verdict == GateVerdict::kPass);
  if (invocation.ForJunit()) return WriteJunit(std::cout, "trainbench gate", cases);
  gauges.Write(std::cout);
}

int PrintGate(const Invocation& invocation, Client& client, const std::string& tolerance) {
  const double share = ParseShare("--fail-if-slower", tolerance);
  Words ids =
      Mapped(invocation.words, [&](const auto& word) { return FindCampaign(client, word); });
  ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
  if (ids.size() != 2 || invocation.all) {
    throw InputError("--fail-if-slower compares two different campaigns",
                     "name the earlier one, then the later one");
  }
  const auto side = [&](const std::string& id) {
    const Words parts = CampaignsOf(client, id);
    return GateSide{Fetch(client, store::Cases(parts)), Fetch(client, store::GoodRuns(parts)),
                    Fetch(client, store::Environments(parts))};
  };
  const GateSide before = side(ids[0]), after = side(ids[1]);
  const Gate gate = JudgeUpgrade(before, after, share);
  const std::string summary =
      gate.verdict == GateVerdict::kPass
          ? "pass: no case is more than " + PercentText(share) + " slower"
      : gate.verdict == GateVerdict::kFail
          ? "fail: a case is more than " + PercentText(share) + " slower, or no longer works"
          : "inconclusive: " + gate.why_inconclusive;
  if (invocation.ForMonitoring()) {
    PrintForMonitoring(invocation, gate, summary);
  } else {
    invocation.Print(GateTable(gate));
  }
  std::ostream& out = invocation.BelowTable();
  for (const std::string& change : gate.changes) Say(out, "changed: " + change);
  if (gate.changes.empty()) Say(out, "No version or library setting has changed.");
  Say(out, summary);
  return gate.verdict == GateVerdict::kPass ? 0 : 1;
}

int RunCompare(const Invocation& invocation, const CompareArguments& arguments) {
  Client client(invocation.place);
  if (!arguments.tolerance.empty()) return PrintGate(invocation, client, arguments.tolerance);
  if (invocation.ForMonitoring())
    throw InputError("--format " + invocation.format + " is for verdicts", "add --fail-if-slower");
  PrintComparison(invocation, client, invocation.Campaigns(client), arguments.baseline);
  return 0;
}

}  // namespace

void DeclareCompare(Options app, Invocation& invocation) {
  const auto arguments = std::make_shared<CompareArguments>();
  Options compare = invocation.VerdictCommand(
      app, "compare", "Compare cases side by side, with 95 % intervals",
      [&invocation, arguments] { return RunCompare(invocation, *arguments); });
  invocation.TakeCampaigns(compare);
  compare.Text("--baseline", "CASE", arguments->baseline,
               "The case to compare with (default: the first with the fewest ranks)");
  compare.Text("--fail-if-slower", "PERCENT", arguments->tolerance,
               "Exit 1 unless the intervals show the second campaign at most this much slower than "
               "the first");
  compare.Examples(
      {"trainbench compare --baseline c2", "trainbench compare before after --fail-if-slower 5%"});
}

}  // namespace trainbench::cli
