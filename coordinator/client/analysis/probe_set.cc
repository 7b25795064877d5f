#include "coordinator/client/analysis/probe_set.h"

#include <cmath>

#include "coordinator/client/analysis/verdicts.h"

namespace trainbench::analysis {
namespace {

using store::FigureRow;
using Rates = std::map<Subject, std::vector<double>>;

Subject SubjectOf(const FigureRow& row) {
  return {row.tag ? TestOfTag(*row.tag, row.device) : NodeTest{*row.node, *row.test, row.device},
          row.device_uuid,
          row.hardware,
          row.device_name,
          row.work_hash,
          row.threads,
          row.is_sustained};
}

std::string KindOf(const Subject& subject) {
  const auto& [nodes, test, device] = subject.test;
  // A GPU's own speed does not depend on its node, which may have lost another GPU.
  const bool by_model = subject.device_uuid && test != Name(Work::kTransfer);
  return Concat(test, '\n', Name(*device), '\n', subject.is_sustained, subject.work_hash, '\n',
                by_model ? *subject.device_name
                         : Concat(subject.hardware, '\n', subject.threads.value_or(0)));
}

// Ranks only divide a CPU's cores.
double RatePerUnit(const FigureRow& row) {
  return row.value / row.ranks / (run::IsGpu(row.device) ? 1 : row.threads.value_or(1));
}

// Takes the figures of one campaign. An efficiency pairs each run with the baseline's of its round.
Rates RatesOf(const Refs<FigureRow>& figures) {
  const auto by_subject = IndexBy(figures, SubjectOf);
  std::map<NodeTest, Refs<FigureRow>> baselines;
  for (const auto& [subject, rows] : by_subject) {
    if (subject.test.test.starts_with(kBaselineOf)) baselines[subject.test] = rows;
  }
  Rates rates;
  for (const auto& [subject, rows] : by_subject) {
    const auto& [nodes, test, device] = subject.test;
    if (test.empty() || baselines.contains(subject.test)) continue;
    for (const FigureRow* row : rows) {
      const std::optional<double> rate = test.ends_with(kInTokens) ? row->tokens_per_s : row->value;
      if (rate) rates[subject].push_back(*rate);
    }
    const auto baseline = baselines.find({nodes, Concat(kBaselineOf, test), device});
    if (baseline == baselines.end() || baseline->second[0]->ranks == rows[0]->ranks) continue;
    Subject scaling = subject;
    scaling.test.test.insert(0, kScalingOf);
    for (size_t i = 0; i < std::min(rows.size(), baseline->second.size()); ++i)
      rates[scaling].push_back(RatePerUnit(*rows[i]) / RatePerUnit(*baseline->second[i]));
  }
  return rates;
}

}  // namespace

ProbeSet::ProbeSet(const Figures& earlier, const std::vector<store::HealthRow>& convictions) {
  for (const auto& campaign : GroupBy(RefsTo(earlier), &FigureRow::campaign_id)) {
    for (const auto& [subject, rates] : RatesOf(campaign))
      history_[subject] = std::max(history_[subject], std::exp(SummariseLogs(rates).mean));
  }
  std::map<std::string, std::vector<double>> by_kind;
  for (const auto& [subject, best] : history_) by_kind[KindOf(subject)].push_back(best);
  for (const auto& [kind, bests] : by_kind) kind_history_[kind] = UsualOf(bests);
  for (const store::HealthRow& row : convictions)
    convictions_[{{*row.node, *row.test, row.device}, row.device_uuid}] = row;
}

Probe ProbeSet::NewProbe(const Subject& subject) const {
  Probe probe{KindOf(subject), subject.test.nodes};
  if (history_.contains(subject)) probe.history = history_.at(subject);
  if (kind_history_.contains(probe.kind)) probe.kind_history = kind_history_.at(probe.kind);
  const auto found = convictions_.find({subject.test, subject.device_uuid});
  // Without a history, the conviction was of other hardware or other work.
  if (found == convictions_.end() || !probe.history) return probe;
  const store::HealthRow& conviction = found->second;
  probe.is_convicted = true;
  const double owed = *conviction.reference / UnitOfTest(subject.test.test).scale;
  if (conviction.against != Basis::kContract && conviction.against != Basis::kHistory)
    probe.owed = owed;
  return probe;
}

std::set<NodeTest> ProbeSet::OpenFaults() const {
  std::vector<HealthRow> rows;
  for (const auto& [key, row] : convictions_) {
    if (row.against != Basis::kContract && !(*row.test).starts_with(kSpreadOf)) rows.push_back(row);
  }
  const std::set<std::string> bad = BadNodes(rows);
  std::set<NodeTest> faults;
  for (const HealthRow& row : rows) {
    for (const std::string& node : Split(*row.node, '+')) {
      if (bad.contains(node))
        faults.insert({node, *row.test, *row.test == kLinkTest ? std::nullopt : row.device});
    }
  }
  return faults;
}

std::set<NodeTest> ProbeSet::Add(const Figures& figures) {
  std::set<NodeTest> tests;
  for (const auto& campaign : GroupBy(RefsTo(figures), &FigureRow::campaign_id)) {
    for (const auto& [subject, rates] : RatesOf(campaign)) {
      tests.insert(subject.test);
      const auto [entry, is_new] = index_.emplace(subject, probes_.size());
      if (is_new) {
        subjects_.push_back(subject);
        probes_.push_back(NewProbe(subject));
      }
      Probe& probe = probes_[entry->second];
      std::ranges::copy(rates, std::back_inserter(is_new ? probe.first : probe.further));
    }
  }
  return tests;
}

}  // namespace trainbench::analysis
