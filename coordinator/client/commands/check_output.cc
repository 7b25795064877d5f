#include "coordinator/client/commands/check_output.h"

#include "common/base/ranges.h"
#include "coordinator/client/commands/verdict_formats.h"
#include "coordinator/client/slurm/slurm.h"

namespace trainbench::cli {
namespace {

using namespace analysis;

NamedCells CellsOf(const HealthRow& it) {
  return {{"node", it.node},
          {"test", it.test},
          {"device", it.device},
          {"device_uuid", it.device_uuid},
          {"value", it.value},
          {"usual", it.reference},
          {"unit", it.unit},
          {"verdict", it.verdict},
          {"detail", it.detail},
          {"value_low", it.value_low},
          {"value_high", it.value_high},
          {"against", it.against},
          {"clause", it.clause},
          {"serial", it.serial}};
}

// Returns a sentence about the rows that people are not shown, or "".
std::string PrintTable(const Invocation& invocation, std::vector<HealthRow> rows) {
  constexpr size_t kMostRows = 60;
  const size_t all = rows.size();
  if (!invocation.ForMachines() && all > kMostRows) {
    std::erase_if(rows, [](const HealthRow& it) { return it.verdict == Health::kOk; });
    std::ranges::stable_partition(rows, [](const HealthRow& it) { return IsFault(it.verdict); });
  }
  const size_t ok = all - rows.size();
  if (!invocation.ForMachines()) rows.resize(std::min(rows.size(), 4 * kMostRows));
  if (invocation.ForMachines() || !rows.empty()) {
    invocation.Print(TableOf(rows, CellsOf), {"node", "test", "device", "device_uuid", "value",
                                              "usual", "unit", "clause", "verdict", "detail"});
  }
  if (rows.size() == all) return "";
  const size_t others = all - ok - rows.size();
  return Concat(ok, " tests are ok and not shown",
                others > 0 ? Concat(", nor ", others, " others") : "", "; --format csv has all.\n");
}

}  // namespace

void PrintVerdicts(const Invocation& invocation, const Verdicts& verdicts,
                   const std::string& cut_short) {
  std::string hidden;
  if (invocation.ForMonitoring()) {
    PrintForMonitoring(invocation, verdicts);
  } else {
    hidden = PrintTable(invocation, verdicts.tests);
  }
  std::ostream& out = invocation.BelowTable() << hidden;
  if (const size_t alone = Where(RefsTo(verdicts.tests), IsUncompared).size(); alone > 0)
    out << Counted(alone, "rate") << " had nothing to compare with, and will serve as history.\n";
  if (!cut_short.empty()) out << "The check was cut short, since " << cut_short << ".\n";
  for (const std::string& text : verdicts.UnmetTexts())
    out << EscapeForTerminal(text) << " Compare it with `trainbench agents`, or remove it.\n";
  const auto hosts = [](const Words& nodes) {
    return EscapeForTerminal(slurm::Slurm::HostList(nodes));
  };
  using enum NodeState;
  for (const NodeState state : {kDrained, kBad, kUntested, kInconclusive}) {
    if (const Words nodes = verdicts.NodesIn(state); !nodes.empty())
      out << Name(state) << ": " << hosts(nodes) << '\n';
  }
  out << (!verdicts.AreGood()                  ? "--exclude=" + hosts(verdicts.ToExclude())
          : verdicts.NodesIn(kDrained).empty() ? "All nodes are healthy."
                                               : "All other nodes are healthy.")
      << '\n';
}

Table PlannedTests(const v1::CampaignRequest& suite, size_t link_rounds, const Contract& contract) {
  Table table{{"test", "on", "clause"}};
  const auto add = [&](const std::string& test, const std::string& on, const std::string& clause) {
    table.rows.push_back({test, on, TextOrNull(clause)});
  };
  for (const v1::Sweep& sweep : suite.sweeps()) {
    const std::string& workload = sweep.workloads(0);
    const bool only_gpus = workload == Name(Work::kTransfer) || workload == Name(Work::kMemtest);
    add(workload == "fnn" ? kArithmeticTest : workload,
        !sweep.devices().empty() ? sweep.devices(0) + " of each node"
        : only_gpus              ? "each GPU"
                                 : "each CPU and GPU",
        "");
  }
  if (link_rounds > 0) {
    add(kLinkTest,
        link_rounds == SIZE_MAX ? "all pairs of each kind"
                                : Counted(link_rounds, "round") + " of pairs",
        "");
  }
  for (const Expectation& wanted : contract) {
    const std::string on = wanted.Selectors();
    Expectation for_all = wanted;
    for_all.hardware = for_all.partition = "";
    for (const HealthRow& row : Inventory({}, {for_all})) add(*row.test, on, *row.clause);
    for (const auto& [what, floor] : wanted.Floors({})) {
      const bool is_ceiling = what.first && wanted.rates.contains({*what.first, what.second});
      add(what.second, is_ceiling ? Concat(Name(*what.first), " of ", on) : on,
          FloorText(what.second, floor));
    }
    if (wanted.spread) add("spread", on, SpreadText(*wanted.spread));
  }
  return table;
}

}  // namespace trainbench::cli
