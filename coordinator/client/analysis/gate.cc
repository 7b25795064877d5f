#include "coordinator/client/analysis/gate.h"

#include <algorithm>
#include <map>
#include <set>

#include "common/base/text.h"
#include "coordinator/client/analysis/wording.h"

namespace trainbench::analysis {
namespace {

// What must be equal on both sides. Versions may differ: they are what is being judged.
const Words kIdentity = {
    "workload", "settings",     "data",     "data_limit", "task",
    "tuning",   "engine",       "no_graph", "device",     "requested_precision",
    "threads",  "node_count",   "ranks",    "length",     "seed",
    "hardware", "global_batch", "smt"};

// One setting on one hardware kind, on one side.
struct Pool {
  Records cases;
  std::map<std::string, std::vector<double>> rates_by_device;

  std::vector<double> Rates() const {
    std::vector<double> all;
    for (const auto& [device, rates] : rates_by_device)
      all.insert(all.end(), rates.begin(), rates.end());
    return all;
  }
  Cell Id() const { return cases.empty() ? Cell() : cases.front()["case_id"]; }
};

std::map<Row, Pool> PoolsOf(const GateSide& side) {
  std::map<Row, Pool> pools;
  std::map<Cell, Pool*> by_case;
  for (const Record& of : RecordsOf(side.cases)) {
    Pool& pool = pools[of.Cells(kIdentity)];
    pool.cases.push_back(of);
    by_case[of["case_id"]] = &pool;
  }
  for (const Record& run : RecordsOf(side.runs)) {
    const auto pool = by_case.find(run["case_id"]);
    if (pool == by_case.end()) continue;
    const std::string device = run.Text(run["device_uuid"] == Cell() ? "node" : "device_uuid");
    pool->second->rates_by_device[device].push_back(run.Number("rate"));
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

Row JudgePool(const Pool& before, const Pool& after, double tolerance) {
  Row row{before.Id(), after.Id(), {}, {}, {}, {}, {}};
  const auto with = [&](const char* verdict) { return row.emplace_back(verdict), row; };
  // A case that found no agent has no hardware, and so no counterpart.
  if (before.cases.empty() && !Where(after.cases, "reason", "no_agent").empty())
    return with("fail");
  if (before.rates_by_device.empty()) {
    return with(after.rates_by_device.empty() ? "measured on neither side" : "only after");
  }
  if (!Where(after.cases, "state", "failed").empty() &&
      Where(before.cases, "state", "failed").empty()) {
    return with("fail");
  }
  if (after.rates_by_device.empty())
    return with(after.cases.empty() ? "only before" : "inconclusive");
  const auto hash = [](const Pool& pool) {
    return std::ranges::max(pool.cases, {},
                            [](const Record& of) { return of["work_hash"]; })["work_hash"];
  };
  if (hash(before) != hash(after)) return with("other work");
  const auto [change, paired] = Change(before, after);
  row[3] = paired;
  row[4] = change.value;
  if (!change.interval) return with("inconclusive");
  row[5] = change.interval->low;
  row[6] = change.interval->high;
  return with(change.interval->low >= 1 - tolerance   ? "pass"
              : change.interval->high < 1 - tolerance ? "fail"
                                                      : "inconclusive");
}

Words Changes(const Table& before, const Table& after) {
  using Values = std::map<std::pair<std::string, std::string>, std::set<std::string>>;
  std::set<std::string> kinds[2];
  Values values[2];
  for (const int side : {0, 1}) {
    for (const Record& entry : RecordsOf(side == 0 ? before : after)) {
      kinds[side].insert(entry.Text("hardware"));
      const std::pair key(entry.Text("hardware"), entry.Text("name"));
      values[side][key].insert(entry.Text("value"));
      values[1 - side].try_emplace(key);
    }
  }
  const auto text = [](const auto& set) { return set.empty() ? "not set" : Join(set, " and "); };
  Words changes;
  for (const auto& [key, old_values] : values[0]) {
    const auto& [kind, name] = key;
    if (!kinds[0].contains(kind) || !kinds[1].contains(kind)) continue;
    if (old_values == values[1].at(key)) continue;
    changes.push_back(
        Concat(name, " on ", kind, ": ", text(old_values), " -> ", text(values[1].at(key))));
  }
  return changes;
}

}  // namespace

Gate JudgeUpgrade(const GateSide& before, const GateSide& after, double tolerance) {
  Gate gate{.table = {{"case_before", "case_after", "what", "paired_devices", "ratio", "ratio_low",
                       "ratio_high", "verdict"}},
            .changes = Changes(before.environment, after.environment)};
  std::map<Row, Pool> old_pools = PoolsOf(before), new_pools = PoolsOf(after);
  for (const auto& [key, pool] : new_pools) old_pools.try_emplace(key);
  Records shown;
  for (const auto& [key, pool] : old_pools) {
    gate.table.rows.push_back(JudgePool(pool, new_pools[key], tolerance));
    shown.push_back((pool.cases.empty() ? new_pools[key] : pool).cases.front());
  }
  const Words labels = Labels(shown);
  for (size_t i = 0; i < labels.size(); ++i) gate.table.rows[i][2] = labels[i];
  const auto any = [&](const char* verdict) {
    return !Where(RecordsOf(gate.table), "verdict", verdict).empty();
  };
  const Records later = RecordsOf(after.runs);
  const auto is_gone = [&](const Records& place) {
    return Where(Where(later, "hardware", place[0]["hardware"]), "device", place[0]["device"])
        .empty();
  };
  const bool open =
      any("inconclusive") || any("other work") || !any("pass") ||
      std::ranges::any_of(GroupBy(RecordsOf(before.runs), {"hardware", "device"}), is_gone);
  gate.verdict = any("fail") ? "fail" : open ? "inconclusive" : "pass";
  return gate;
}

}  // namespace trainbench::analysis
