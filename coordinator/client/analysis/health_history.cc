#include "coordinator/client/analysis/health_history.h"

namespace trainbench::analysis {
namespace {

// A trend through fewer checks says too little, and a smaller loss does not matter.
constexpr size_t kFewestChecks = 4;
constexpr double kLeastDecline = 0.03;

using NodeKey = std::pair<Text, Text>;

NodeKey KeyOfNode(const NodeHealthRow& row) { return {row.site, row.node}; }

auto KeyOfSeries(const HealthRow& row) {
  return std::tie(row.site, row.node, row.test, row.device, row.device_uuid, row.hardware);
}

// `series` has one test's rows, of which the last is current.
std::string NewsOf(const Refs<HealthRow>& series) {
  const HealthRow& last = *series.back();
  const auto earlier =
      Where(series, [&](const HealthRow& row) { return row.campaign_id != last.campaign_id; });
  if (IsPass(last.verdict)) {
    if (earlier.empty() || !IsFault(earlier.back()->verdict)) return "";
    const Text& clause = earlier.back()->clause;
    return TestText(last) + (clause && clause != last.clause
                                 ? " passes, but without its earlier clause (" + *clause + ')'
                                 : " passes again");
  }
  if (!IsFault(last.verdict) || (!earlier.empty() && earlier.back()->verdict == last.verdict))
    return "";
  return Concat(TestText(last), ": ", Name(last.verdict));
}

std::vector<double> RatesOf(const Refs<HealthRow>& series) {
  if ((*series[0]->test).starts_with(kSpreadOf)) return {};
  // Only measured rates have an interval.
  return Numbers(Where(series, &HealthRow::value_low), &HealthRow::value);
}

}  // namespace

std::string NodeLabel(const Text& site, const Text& node) {
  return site ? *site + '/' + *node : *node;
}

Verdicts LatestVerdicts(const Verdicts& stored) {
  Verdicts latest;
  std::map<NodeKey, Text> checks;
  for (const auto& [key, states] : IndexBy(RefsTo(stored.nodes), KeyOfNode)) {
    latest.nodes.push_back(*states.back());
    checks[key] = states.back()->campaign_id;
  }
  // A link is stored with its first end.
  std::ranges::copy_if(stored.tests, std::back_inserter(latest.tests), [&](const HealthRow& row) {
    return checks[{row.site, Split(*row.node, '+')[0]}] == row.campaign_id;
  });
  for (const store::UnmetEntryRow& row : stored.unmet_entries) {
    if (!Where(RefsTo(latest.nodes), &NodeHealthRow::campaign_id, row.campaign_id).empty())
      latest.unmet_entries.push_back(row);
  }
  return latest;
}

std::vector<NodeHistory> HistoriesOf(const Verdicts& stored) {
  std::map<NodeKey, NodeHistory> nodes;
  for (const auto& [key, states] : IndexBy(RefsTo(stored.nodes), KeyOfNode)) {
    NodeHistory& node = nodes[key] = {*states.back()};
    if (states.size() > 1) node.previous = states[states.size() - 2]->state;
    for (auto it = states.rbegin(); it != states.rend() && (*it)->state == node.latest.state; ++it)
      node.since = (*it)->checked_at;
  }
  const auto all_series = GroupBy(RefsTo(stored.tests), KeyOfSeries);
  // Among thousands of series, some would decline by chance at the usual risk.
  const double risk = 0.05 / std::max<size_t>(1, all_series.size());
  for (const Refs<HealthRow>& series : all_series) {
    const HealthRow& last = *series.back();
    const Words ends = Split(*last.node, '+');
    const bool is_current = nodes[{last.site, ends[0]}].latest.campaign_id == last.campaign_id;
    const std::string news = is_current ? NewsOf(series) : "";
    std::string decline;
    if (const std::vector<double> rates = RatesOf(series);
        rates.size() >= kFewestChecks && !IsFault(last.verdict)) {
      const auto [change, interval] = Trend(rates, risk);
      if (change <= 1 - kLeastDecline && interval->high < 1) {
        decline = Concat(TestText(last), " has lost ", PercentText(1 - change), " over ",
                         rates.size(), " checks");
      }
    }
    for (const std::string& end : ends) {
      NodeHistory& node = nodes[{last.site, end}];
      // The fault of a link is news only of the end that it is blamed on.
      if (!news.empty() &&
          (node.latest.state == NodeState::kBad || node.previous == NodeState::kBad))
        node.news.push_back(news);
      if (!decline.empty()) node.declines.push_back(decline);
    }
  }
  std::vector<NodeHistory> histories;
  for (auto& [key, node] : nodes) {
    if (node.latest.node) histories.push_back(std::move(node));
  }
  return histories;
}

}  // namespace trainbench::analysis
