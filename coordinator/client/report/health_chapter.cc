#include "coordinator/client/report/health_chapter.h"

#include <cmath>

#include "common/base/ranges.h"

namespace trainbench::report {
namespace {

using namespace analysis;

// A reader can tell this many lines, rows and columns apart.
constexpr size_t kMostLines = 8, kMostRows = 128, kMostColumns = 36;

std::string ColumnOf(const HealthRow& row) {
  return Concat(row.test,
                row.device && *row.test != kLinkTest ? Concat(", ", Name(*row.device)) : "");
}

Words EndsOf(const HealthRow& row) {
  return Mapped(Split(*row.node, '+'),
                [&](const std::string& end) { return NodeLabel(row.site, end); });
}

// One bad link would otherwise darken both of its ends, and a bad port every node.
double OfNode(const std::vector<double>& figures, bool are_shared) {
  return are_shared ? Median(figures) : std::ranges::min(figures);
}

// Holds a figure for each node and column: that of its slowest device, or of its median link.
class Grid {
 public:
  void Add(const HealthRow& row, const std::string& column, double figure) {
    const Words ends = EndsOf(row);
    for (const std::string& node : ends) {
      auto& [figures, are_shared] = cells_[node][column];
      figures.push_back(figure);
      are_shared = ends.size() > 1;
    }
    columns_.insert(column);
  }

  size_t Columns() const { return columns_.size(); }

  // Returns a series for each of these nodes that has figures, with the last columns.
  std::vector<Series> Lines(const Words& nodes) const {
    const std::string& first = *std::prev(columns_.end(), std::min(columns_.size(), kMostColumns));
    std::vector<Series> lines;
    for (const std::string& node : nodes) {
      if (!cells_.contains(node)) continue;
      Series& line = lines.emplace_back(Series{node});
      for (const auto& [column, cell] : cells_.at(node)) {
        if (column < first) continue;
        line.x.emplace_back(column);
        line.y.emplace_back(OfNode(cell.first, cell.second));
      }
    }
    return lines;
  }

 private:
  std::map<std::string, std::map<std::string, std::pair<std::vector<double>, bool>>> cells_;
  std::set<std::string> columns_;
};

Series Merged(const std::vector<Series>& lines) {
  Series map;
  for (const Series& line : lines) {
    map.x.insert(map.x.end(), line.x.begin(), line.x.end());
    map.y.insert(map.y.end(), line.x.size(), Cell(line.name));
    map.z.insert(map.z.end(), line.y.begin(), line.y.end());
  }
  return map;
}

// The nodes that are not healthy come first, so that a large fleet loses none of them.
Words ShownNodes(const Verdicts& latest) {
  Refs<NodeHealthRow> nodes = RefsTo(latest.nodes);
  std::ranges::stable_partition(nodes, [](auto* it) { return it->state != NodeState::kHealthy; });
  nodes.resize(std::min(nodes.size(), kMostRows));
  return Mapped(nodes, [](auto* it) { return NodeLabel(it->site, it->node); });
}

bool IsRate(const HealthRow& row) { return row.value_low && !(*row.test).starts_with(kSpreadOf); }

Charts ChartsOf(const Verdicts& latest, const Verdicts& stored) {
  const Words nodes = ShownNodes(latest);
  std::string note = "A node shows the rate of its slowest device, and of its median link.";
  if (latest.nodes.size() > nodes.size())
    note += Concat(" The first ", nodes.size(), " nodes, with the troubled ones first.");
  Charts charts;
  Grid fleet;
  for (const HealthRow* row : Where(RefsTo(latest.tests), IsRate)) {
    if (const auto ratio = RelativeFigure(*row))
      fleet.Add(*row, ColumnOf(*row), std::round(100 * *ratio));
  }
  if (fleet.Columns() > 0) {
    charts.push_back({.kind = "fleet",
                      .title = "The fleet",
                      .z_title = "% of the reference",
                      .series = {Merged(fleet.Lines(nodes))},
                      .note = note});
  }
  for (const Refs<HealthRow>& test : GroupBy(Where(RefsTo(stored.tests), IsRate), ColumnOf)) {
    Grid checks;
    // The parts of a large check are stored moments apart, and share a column of the map.
    const size_t digits = nodes.size() > kMostLines ? 16 : 23;
    for (const HealthRow* row : test)
      checks.Add(*row, (*row->checked_at).substr(0, digits), *row->value);
    if (checks.Columns() < 2) continue;
    Chart chart{.kind = "lines",
                .title = ColumnOf(*test[0]) + ": each node over time",
                .x_title = "time of the check (UTC)",
                .y_title = *test[0]->unit,
                .series = checks.Lines(nodes),
                .note = note};
    if (chart.series.size() > kMostLines) {
      chart.kind = "fleet";
      chart.z_title = std::exchange(chart.y_title, "");
      chart.series = {Merged(chart.series)};
    }
    charts.push_back(std::move(chart));
  }
  return charts;
}

NamedCells NodeCells(const NodeHealthRow& it) {
  return {{"node", NodeLabel(it.site, it.node)},
          {"state", it.state},
          {"serial", it.serial},
          {"checked", it.checked_at},
          {"hardware", it.hardware},
          {"reason", it.reason}};
}

NamedCells TestCells(const HealthRow* row) {
  const HealthRow it = row != nullptr ? *row : HealthRow();
  std::optional<Estimate> figure;
  if (it.value) figure = {*it.value};
  if (it.value_low) figure->interval = {*it.value_low, *it.value_high};
  return {{"node", NodeLabel(it.site, it.node)},
          {"test", it.test},
          {"device", it.device_uuid ? Cell(it.device_uuid) : CellOf(it.device)},
          {"serial", it.serial},
          {"figure", WithInterval(figure, FormatNumber, it.unit ? ' ' + *it.unit : "")},
          {"reference", it.reference},
          {"against", it.against},
          {"verdict", it.verdict},
          {"detail", it.detail}};
}

// A table is cut off after some rows, which must not hide a fault.
Section SectionOfTests(const std::string& heading, Refs<HealthRow> rows) {
  std::ranges::stable_partition(rows, [](auto* row) { return !IsPass(row->verdict); });
  std::ranges::stable_partition(rows, [](auto* row) { return IsFault(row->verdict); });
  return {heading, TableOf(rows, TestCells).WithoutEmptyColumns()};
}

}  // namespace

Chapter HealthChapter(const Verdicts& latest, const Verdicts& stored) {
  if (latest.nodes.empty()) return {};
  Chapter chapter{.title = "Health",
                  .introduction =
                      "These are the verdicts of each node's latest check. Intervals are "
                      "95 %. The runs of checks appear in no other chapter.",
                  .charts = ChartsOf(latest, stored)};
  for (const NodeHistory& node : HistoriesOf(stored)) {
    if (!node.declines.empty())
      chapter.sentences.push_back(NodeLabel(node.latest.site, node.latest.node) + ": " +
                                  node.declines[0] + '.');
  }
  chapter.tables = {{"Nodes", TableOf(latest.nodes, NodeCells).WithoutEmptyColumns()},
                    SectionOfTests("Tests", RefsTo(latest.tests))};
  return chapter;
}

Chapter ContractChapter(const Verdicts& latest) {
  Chapter chapter{.title = "Contract",
                  .introduction =
                      "Each node against each clause. A floor is met only if the whole "
                      "95 % interval lies above it.",
                  .sentences = latest.UnmetTexts()};
  const auto clause = [](const HealthRow& row) { return ColumnOf(row) + ": " + *row.clause; };
  std::vector<HealthRow> tests = latest.tests;
  // A rate that passed every reference is stored with the first, which need not be the floor.
  for (HealthRow& row : tests) {
    if (!IsPass(row.verdict) || (*row.test).starts_with(kSpreadOf)) continue;
    row.reference.reset();
    row.against = {};
  }
  for (const Refs<HealthRow>& rows : GroupBy(Where(RefsTo(tests), &HealthRow::clause), clause)) {
    const auto passes = [](const HealthRow& row) { return IsPass(row.verdict); };
    const std::string heading = EscapeForTerminal(clause(*rows[0]));
    const std::string count = Concat(Where(rows, passes).size(), " of ", rows.size(), " pass");
    chapter.sentences.push_back(heading + "; " + count + '.');
    chapter.tables.push_back(SectionOfTests(heading + '\n' + count, rows));
  }
  return chapter;
}

Words HealthFindings(const Verdicts& latest) {
  if (latest.nodes.empty()) return {};
  using enum NodeState;
  Words counts, findings;
  for (const NodeState state : {kBad, kUntested, kInconclusive, kDrained, kHealthy}) {
    const Refs<NodeHealthRow> nodes = Where(RefsTo(latest.nodes), &NodeHealthRow::state, state);
    if (!nodes.empty()) counts.push_back(Concat(nodes.size(), ' ', Name(state)));
    for (const NodeHealthRow* node : nodes) {
      if (state == kHealthy || findings.size() == kMostLines) break;
      findings.push_back(
          Concat(NodeLabel(node->site, node->node), " is ", Name(state), ": ", node->reason, '.'));
    }
  }
  findings.insert(findings.begin(),
                  Concat("The latest check of ", Counted(latest.nodes.size(), "node"), " found ",
                         Listed(counts), '.'));
  return Both(latest.UnmetTexts(), findings);
}

}  // namespace trainbench::report
