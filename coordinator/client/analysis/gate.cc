#include "coordinator/client/analysis/gate.h"

#include <set>

namespace trainbench::analysis {
namespace {

using enum GateVerdict;

// This must be equal on both sides. Versions may differ, since they are what is being judged.
Row Identity(const CaseRow& row) {
  using enum Axis;
  // Rows are listed in the order of their keys, in which these settings come last.
  return SettingsExcept(row, {kPrecision, kThreads, kNodes, kRanks, kLength, kSeed, kBatch, kSmt},
                        {SettingOf(row, kPrecision), CellOf(row.threads), row.node_count, row.ranks,
                         SettingOf(row, kLength), SettingOf(row, kSeed), row.hardware,
                         CellOf(row.global_batch), row.smt});
}

// The cases of one side that have one identity.
struct Pool {
  CaseList cases;
  std::map<Text, std::vector<double>> rates_by_device;

  std::vector<double> Rates() const {
    std::vector<double> all;
    for (const auto& [device, rates] : rates_by_device)
      all.insert(all.end(), rates.begin(), rates.end());
    return all;
  }
  const CaseRow* First() const { return cases.empty() ? nullptr : cases[0]; }
  bool HasFailed() const { return !Where(cases, &CaseRow::state, run::State::kFailed).empty(); }
  bool IsUnsteady() const {
    return rates_by_device.empty() && !Where(cases, &CaseRow::unsteady_runs).empty();
  }
  std::set<Text> WorkHashes() const {
    std::set<Text> hashes;
    for (const CaseRow* row : Where(cases, &CaseRow::runs)) hashes.insert(row->work_hash);
    return hashes;
  }
};

std::map<Row, Pool> PoolsOf(const GateSide& side) {
  std::map<Row, Pool> pools;
  std::map<Text, Pool*> by_case;
  for (const CaseRow& row : side.cases) {
    Pool& pool = pools[Identity(row)];
    pool.cases.push_back(&row);
    by_case[row.case_id] = &pool;
  }
  for (const RunRow& run : side.runs) {
    const auto count = run.samples ? run.samples : run.steps;  // A collective has no samples.
    if (!by_case.contains(run.case_id) || !count || !run.train_s) continue;
    by_case[run.case_id]->rates_by_device[run.device_uuid ? run.device_uuid : run.node].push_back(
        *count / *run.train_s);
  }
  return pools;
}

// Devices that both sides used are set against themselves, so that their differences cancel.
std::pair<Estimate, int64_t> Change(const Pool& before, const Pool& after) {
  std::vector<LogSample> old_ones, new_ones;
  std::vector<double> ratios;
  for (const auto& [device, rates] : after.rates_by_device) {
    if (!before.rates_by_device.contains(device)) continue;
    old_ones.push_back(SummariseLogs(before.rates_by_device.at(device)));
    new_ones.push_back(SummariseLogs(rates));
    ratios.push_back(Ratio(new_ones.back(), old_ones.back()).value);
  }
  if (ratios.empty())
    return {Ratio(SummariseLogs(after.Rates()), SummariseLogs(before.Rates())), 0};
  const Estimate pooled = PooledRatio(new_ones, old_ones);
  return {pooled.interval ? pooled : Level(SummariseLogs(ratios)), std::ssize(ratios)};
}

// Also gives the row its ratio, if there is one.
GateVerdict JudgePool(const Pool& before, const Pool& after, double tolerance, GateRow& row) {
  // A case that found no agent has no hardware, and so no counterpart.
  if (before.cases.empty() && !Where(after.cases, &CaseRow::reason, Reason::kNoAgent).empty())
    return kFail;
  const bool broke = after.HasFailed() && !before.HasFailed();
  if (before.IsUnsteady() && !after.cases.empty()) return broke ? kFail : kInconclusive;
  if (before.rates_by_device.empty()) return after.rates_by_device.empty() ? kNeither : kOnlyAfter;
  if (broke) return kFail;
  if (after.rates_by_device.empty()) return after.cases.empty() ? kOnlyBefore : kInconclusive;
  if (before.WorkHashes() != after.WorkHashes() || after.WorkHashes().size() > 1) return kOtherWork;
  std::tie(row.ratio, row.paired_devices) = Change(before, after);
  const std::optional<Interval>& interval = row.ratio->interval;
  if (interval && interval->low >= 1 - tolerance) return kPass;
  return interval && interval->high < 1 - tolerance ? kFail : kInconclusive;
}

Words Changes(const GateSide& before, const GateSide& after) {
  std::set<Text> kinds[2];
  std::map<std::pair<Text, Text>, std::array<std::set<Text>, 2>> values;
  for (const int side : {0, 1}) {
    for (const auto& [hardware, name, value] : (side == 0 ? before : after).environment) {
      kinds[side].insert(hardware);
      values[{hardware, name}][side].insert(value);
    }
  }
  const auto text = [](const auto& set) { return set.empty() ? "not set" : Join(set, " and "); };
  Words changes;
  for (const auto& [key, sides] : values) {
    const auto& [kind, name] = key;
    if (kinds[0].contains(kind) && kinds[1].contains(kind) && sides[0] != sides[1])
      changes.push_back(Concat(name, " on ", kind, ": ", text(sides[0]), " -> ", text(sides[1])));
  }
  return changes;
}

}  // namespace

Gate JudgeUpgrade(const GateSide& before, const GateSide& after, double tolerance) {
  Gate gate{.changes = Changes(before, after)};
  std::map<Row, Pool> old_pools = PoolsOf(before), new_pools = PoolsOf(after);
  for (const auto& [key, pool] : new_pools) old_pools.try_emplace(key);
  std::set<GateVerdict> seen;
  for (const auto& [key, pool] : old_pools) {
    GateRow& row = gate.rows.emplace_back(GateRow{pool.First(), new_pools[key].First()});
    row.verdict = JudgePool(pool, new_pools[key], tolerance, row);
    seen.insert(row.verdict);
  }
  const auto place = [](const RunRow& run) { return std::pair(run.hardware, run.device); };
  const auto later = IndexBy(RefsTo(after.runs), place);
  const auto is_gone = [&](const RunRow& run) { return !later.contains(place(run)); };
  const bool open = seen.contains(kInconclusive) || seen.contains(kOtherWork) ||
                    !seen.contains(kPass) || std::ranges::any_of(before.runs, is_gone);
  gate.verdict = seen.contains(kFail) ? kFail : open ? kInconclusive : kPass;
  return gate;
}

}  // namespace trainbench::analysis
