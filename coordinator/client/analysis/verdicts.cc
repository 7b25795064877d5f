#include "coordinator/client/analysis/verdicts.h"

#include "common/base/ranges.h"

namespace trainbench::analysis {
namespace {

using enum Health;

// All pairs of a large fleet would otherwise bury everything else, in the output and the database.
constexpr size_t kMostLinkRows = 5000;

bool IsOfGroup(const HealthRow& row) { return (*row.node).find('+') != std::string::npos; }

const char* ReferenceText(Basis basis) {
  switch (basis) {
    case Basis::kPeers:
      return "a healthy one";
    case Basis::kHistory:
      return "its own history";
    case Basis::kKindHistory:
      return "its kind's history";
    case Basis::kContract:
      break;
  }
  return "the expected figure";
}

HealthRow RowOfTrial(const NodeTest& test, const Probe& probe, const Ruling& ruling,
                     const Trial* trial) {
  const auto [unit, scale] = UnitOfTest(test.test);
  HealthRow row{.node = test.nodes,
                .test = test.test,
                .device = test.device,
                .unit = unit,
                .value = ruling.level.value * scale};
  if (const auto& interval = ruling.level.interval) {
    row.value_low = interval->low * scale;
    row.value_high = interval->high * scale;
  }
  if (trial == nullptr) {
    row.detail = std::string("nothing to compare with yet");
    return row;
  }
  row.reference = trial->reference * scale;
  row.against = std::string(Name(trial->against));
  row.verdict = trial->outcome == Outcome::kFail   ? kSlow
                : trial->outcome == Outcome::kOpen ? kInconclusive
                : ruling.was_suspect               ? kCleared
                                                   : kOk;
  if (row.verdict == kOk) return row;
  row.detail =
      Concat(ruling.by_further_runs ? Concat("in ", probe.further.size(), " more runs")
                                    : "it could not be run again, and at first",
             " it was ", TimesText(trial->ratio), " as fast as ", ReferenceText(trial->against));
  return row;
}

// Keeps every link that has not passed, and of the others each node's slowest.
void ThinLinks(std::vector<HealthRow>& rows) {
  const auto is_good_link = [](const HealthRow& row) {
    return *row.test == kLinkTest && row.verdict == kOk;
  };
  const Refs<HealthRow> links = Where(RefsTo(rows), is_good_link);
  if (links.size() <= kMostLinkRows) return;
  std::map<std::string, const HealthRow*> slowest;
  for (const HealthRow* link : links) {
    for (const std::string& end : Split(*link->node, '+')) {
      if (slowest[end] == nullptr || link->value < slowest[end]->value) slowest[end] = link;
    }
  }
  std::set<Text> kept;
  for (const auto& [node, link] : slowest) kept.insert(link->node);
  std::erase_if(
      rows, [&](const HealthRow& row) { return is_good_link(row) && !kept.contains(row.node); });
}

NodeHealthRow StateOf(const std::string& node, const Refs<HealthRow>& own,
                      const std::set<std::string>& bad) {
  // A bad node explains whatever is amiss in the tests that it shares.
  const Refs<HealthRow> telling = Where(own, [&](const HealthRow& row) {
    return !IsPass(row.verdict) &&
           (bad.contains(node) || std::ranges::none_of(Split(*row.node, '+'), [&](const auto& end) {
              return bad.contains(end);
            }));
  });
  const auto is_fault = [](const HealthRow& row) { return IsFault(row.verdict); };
  const std::pair<NodeState, Refs<HealthRow>> causes[] = {
      {NodeState::kBad, Where(telling, is_fault)},
      {NodeState::kDrained, Where(telling, &HealthRow::verdict, kDrained)},
      {NodeState::kUntested, Where(telling, &HealthRow::verdict, kUntested)},
      {NodeState::kInconclusive, telling}};
  for (const auto& [state, rows] : causes) {
    if (rows.empty()) continue;
    const HealthRow& first = *rows[0];
    std::string reason = *first.test == kAllTests ? *first.detail
                                                  : Concat(TestText(first), ": ",
                                                           Name(first.verdict), "; ", first.detail);
    if (rows.size() > 1) reason += Concat(" (and ", Counted(rows.size() - 1, "more test"), ")");
    return {node, state, reason};
  }
  return {node, NodeState::kHealthy};
}

}  // namespace

Words Verdicts::NodesIn(NodeState state) const {
  Words names;
  for (const NodeHealthRow* row : Where(RefsTo(nodes), &NodeHealthRow::state, state))
    names.push_back(*row->node);
  return names;
}

bool Verdicts::AreGood() const {
  const size_t healthy = NodesIn(NodeState::kHealthy).size();
  return unmet_entries.empty() && healthy > 0 &&
         healthy + NodesIn(NodeState::kDrained).size() == nodes.size();
}

Words Verdicts::UnmetTexts() const {
  return Mapped(unmet_entries, [](const store::UnmetEntryRow& row) {
    return "The contract is not met, since " + UnmetEntryText(*row.selectors) + '.';
  });
}

Words Verdicts::ToExclude() const {
  std::set<Text> without_reference;
  for (const HealthRow* row : Where(RefsTo(tests), &HealthRow::verdict, kInconclusive)) {
    if (*row->test == kAllTests) without_reference.insert(row->node);
  }
  Words names;
  for (const NodeHealthRow& row : nodes) {
    if (row.state != NodeState::kHealthy && row.state != NodeState::kDrained &&
        !without_reference.contains(row.node))
      names.push_back(*row.node);
  }
  return names;
}

std::string FloorText(const std::string& test, double floor) {
  return "at least " + FigureText(test, floor);
}

std::string SpreadText(double spread) {
  return "at most " + PercentText(spread) + " below its peers";
}

std::string UnmetEntryText(const std::string& selectors) {
  return "no checked node matches the --expect entry for " + selectors;
}

std::vector<HealthRow> RowsOfRuling(const NodeTest& test, const Probe& probe,
                                    const Ruling& ruling) {
  std::vector<HealthRow> rows = {RowOfTrial(test, probe, ruling, ruling.Decisive())};
  if (probe.floor) rows[0].clause = FloorText(test.test, *probe.floor);
  if (!probe.spread) return rows;
  HealthRow& spread =
      rows.emplace_back(RowOfTrial(test, probe, ruling, ruling.spread ? &*ruling.spread : nullptr));
  spread.test = Concat(kSpreadOf, test.test);
  spread.clause = SpreadText(*probe.spread);
  if (!ruling.spread) {
    spread.verdict = kUntested;
    spread.detail = std::string("--expect limits the spread, but it has no healthy peer");
  }
  return rows;
}

std::set<std::string> BadNodes(const std::vector<HealthRow>& rows) {
  std::set<std::string> bad;
  Words groups;
  for (const HealthRow& row : rows) {
    if (!IsFault(row.verdict)) continue;
    if (IsOfGroup(row)) {
      groups.push_back(*row.node);
    } else {
      bad.insert(*row.node);
    }
  }
  Blame(groups, bad);
  return bad;
}

Verdicts VerdictsOf(std::vector<HealthRow> rows) {
  const auto order = [](const HealthRow& row) { return std::pair(IsOfGroup(row), row.node); };
  std::ranges::stable_sort(rows, {}, order);
  const std::set<std::string> bad = BadNodes(rows);
  std::map<std::string, Refs<HealthRow>> by_node;
  for (const HealthRow& row : rows) {
    for (const std::string& node : Split(*row.node, '+')) by_node[node].push_back(&row);
  }
  Verdicts verdicts;
  const auto is_evidence = [](const HealthRow* row) {
    return row->against && IsPass(row->verdict) && !IsOfGroup(*row) &&
           !(*row->test).starts_with(kSpreadOf);
  };
  for (const auto& [node, own] : by_node) {
    NodeHealthRow& state = verdicts.nodes.emplace_back(StateOf(node, own, bad));
    if (state.state != NodeState::kHealthy || std::ranges::any_of(own, is_evidence)) continue;
    state.state = NodeState::kInconclusive;
    state.reason = std::string(
        "it has no healthy peer, history or expected rate; check it with nodes of the same kind, "
        "give --expect, or check again, so that today's results are its history");
    verdicts.tests.push_back({node, std::string(kAllTests), {}, kInconclusive, state.reason});
  }
  ThinLinks(rows);
  verdicts.tests.insert(verdicts.tests.begin(), rows.begin(), rows.end());
  std::ranges::stable_sort(verdicts.tests, {}, order);
  return verdicts;
}

std::string TestText(const HealthRow& row) {
  const std::string device = row.device_uuid ? *row.device_uuid : TextOf(CellOf(row.device));
  return Concat(row.test, device.empty() ? "" : " on ", device,
                IsOfGroup(row) ? " of " + *row.node : "");
}

std::optional<double> RelativeFigure(const HealthRow& row) {
  if (!row.against || !row.value || !row.reference) return std::nullopt;
  return *row.value / *row.reference;
}

}  // namespace trainbench::analysis
