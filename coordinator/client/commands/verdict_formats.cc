#include "coordinator/client/commands/verdict_formats.h"

#include <iostream>

#include "common/base/ranges.h"
#include "coordinator/client/terminal/monitoring.h"

namespace trainbench::cli {
namespace {

using namespace analysis;

TestCase CaseOf(const HealthRow& row) {
  using enum TestCase::Status;
  return {NodeLabel(row.site, row.node), TestText(row),
          IsPass(row.verdict)               ? kPassed
          : IsFault(row.verdict)            ? kFailure
          : row.verdict == Health::kDrained ? kSkipped
                                            : kError,
          Name(row.verdict), *row.detail};
}

void AddNode(const NodeHealthRow& row, Gauges& gauges) {
  const std::string node = NodeLabel(row.site, row.node);
  gauges.Set("node_healthy", "1 if the node's latest check found it healthy, and otherwise 0.",
             {{"node", node}}, row.state == NodeState::kHealthy);
  for (const NodeState state : AllValues<NodeState>()) {
    gauges.Set("node_state",
               "1 for the state of the node in its latest check, and 0 for the others.",
               {{"node", node}, {"state", Name(state)}}, row.state == state);
  }
  gauges.Set("check_timestamp_seconds", "When the node's latest check ended.", {{"node", node}},
             row.checked_s);
}

void AddTest(const HealthRow& row, Gauges& gauges) {
  Gauges::Labels labels = {{"node", NodeLabel(row.site, row.node)},
                           {"test", *row.test},
                           {"device", TextOf(CellOf(row.device))},
                           {"device_uuid", *row.device_uuid}};
  gauges.Set("test_passed", "1 if the test's verdict is ok or cleared, and otherwise 0.", labels,
             IsPass(row.verdict));
  if (const auto ratio = RelativeFigure(row))
    gauges.Set("test_reference_ratio", "The test's rate over its reference.", labels, *ratio);
  labels["unit"] = *row.unit;
  if (row.value)
    gauges.Set("test_value", "The test's figure, in the unit of its label.", labels, *row.value);
}

}  // namespace

void PrintForMonitoring(const Invocation& invocation, const Verdicts& verdicts,
                        const std::vector<NodeHistory>& histories) {
  if (invocation.ForJunit()) {
    std::vector<TestCase> cases = Mapped(verdicts.tests, CaseOf);
    for (const store::UnmetEntryRow& row : verdicts.unmet_entries) {
      cases.push_back({"contract", *row.selectors, TestCase::Status::kError,
                       Name(Health::kUntested), UnmetEntryText(*row.selectors)});
    }
    return WriteJunit(std::cout, "trainbench check", cases);
  }
  Gauges gauges;
  for (const NodeHealthRow& row : verdicts.nodes) AddNode(row, gauges);
  for (const HealthRow& row : verdicts.tests) AddTest(row, gauges);
  for (const store::UnmetEntryRow& row : verdicts.unmet_entries) {
    gauges.Set("contract_entry_unmet", "1 for an entry of the contract that no node matched.",
               {{"entry", *row.selectors}}, 1);
  }
  for (const NodeHistory& node : histories) {
    gauges.Set("node_declining", "1 if one of the node's rates is slowly falling, and otherwise 0.",
               {{"node", NodeLabel(node.latest.site, node.latest.node)}}, !node.declines.empty());
  }
  gauges.Write(std::cout);
}

}  // namespace trainbench::cli
