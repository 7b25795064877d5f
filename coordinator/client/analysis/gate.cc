#include "coordinator/client/analysis/gate.h"

#include <cmath>
#include <set>

#include "common/base/ranges.h"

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

// A GPU may be seen under another node's name, as in a container. A team is known by all its nodes.
std::string DeviceKey(const RunRow& run, const CaseRow& row) {
  if (row.node_count == 1) return *(run.device_uuid ? run.device_uuid : run.node);
  Words nodes = Split(*row.node, ',');
  std::ranges::sort(nodes);
  return Concat(Join(nodes, ","), ' ', run.device_uuid);
}

// The runs of one setting on one device.
struct Series {
  std::string name;
  const CaseRow* row = nullptr;
  std::vector<double> rates;
};

// The cases of one side that have one identity.
struct Pool {
  CaseList cases;
  std::map<std::string, Series> devices;

  std::vector<double> Rates() const {
    std::vector<double> all;
    for (const auto& [key, series] : devices)
      all.insert(all.end(), series.rates.begin(), series.rates.end());
    return all;
  }
  const CaseRow* First() const { return cases.empty() ? nullptr : cases[0]; }
  bool HasFailed() const { return !Where(cases, &CaseRow::state, run::State::kFailed).empty(); }
  bool IsUnsteady() const {
    return devices.empty() && !Where(cases, &CaseRow::unsteady_runs).empty();
  }
  std::set<Text> WorkHashes() const {
    std::set<Text> hashes;
    for (const CaseRow* row : Where(cases, &CaseRow::runs)) hashes.insert(row->work_hash);
    return hashes;
  }
};

std::map<Row, Pool> PoolsOf(const GateSide& side) {
  std::map<Row, Pool> pools;
  std::map<Text, std::pair<Pool*, const CaseRow*>> by_case;
  for (const CaseRow& row : side.cases) {
    Pool& pool = pools[Identity(row)];
    pool.cases.push_back(&row);
    by_case[row.case_id] = {&pool, &row};
  }
  for (const RunRow& run : side.runs) {
    const auto count = run.samples ? run.samples : run.steps;  // A collective has no samples.
    if (!by_case.contains(run.case_id) || !count || !run.train_s) continue;
    const auto [pool, row] = by_case[run.case_id];
    Series& series = pool->devices[DeviceKey(run, *row)];
    series.name = *(row->node_count > 1 ? row->node : run.node);
    if (run.device_uuid) series.name += " (" + *run.device_uuid + ")";
    series.row = row;
    series.rates.push_back(*count / *run.train_s);
  }
  return pools;
}

GateVerdict VerdictOf(const Estimate& ratio, double tolerance) {
  if (ratio.interval && ratio.interval->low >= 1 - tolerance) return kPass;
  return ratio.interval && ratio.interval->high < 1 - tolerance ? kFail : kInconclusive;
}

// Returns each device's own ratio. A few runs say little about noise, so it is pooled over all
// devices, and a device that is noisier than that keeps its own. The upper ends hold for all
// devices at once, so that a large fleet does not fail by chance.
std::vector<Estimate> RatiosByDevice(const std::vector<LogSample>& after,
                                     const std::vector<LogSample>& before) {
  const auto squares_of = [](const LogSample& it) {
    return it.deviation * it.deviation * (it.count - 1);
  };
  double squares = 0, freedom = 0;
  for (size_t i = 0; i < after.size(); ++i) {
    squares += squares_of(after[i]) + squares_of(before[i]);
    freedom += after[i].count + before[i].count - 2;
  }
  const double below = freedom > 0 ? Margin(1, freedom) : 0;
  const double above = freedom > 0 ? Margin(1, freedom, 0.05 / after.size()) : 0;
  std::vector<Estimate> ratios;
  for (size_t i = 0; i < after.size(); ++i) {
    Estimate& ratio = ratios.emplace_back(Estimate{std::exp(after[i].mean - before[i].mean)});
    if (freedom == 0) continue;
    const double own = (squares_of(after[i]) + squares_of(before[i])) /
                       std::max<int64_t>(1, after[i].count + before[i].count - 2);
    const double error = std::sqrt(std::max(own, squares / freedom) *
                                   (1.0 / after[i].count + 1.0 / before[i].count));
    ratio.interval = {ratio.value * std::exp(-below * error),
                      ratio.value * std::exp(above * error)};
  }
  return ratios;
}

class Judge {
 public:
  Judge(double tolerance, Gate& gate) : tolerance_(tolerance), gate_(gate) {}

  void Add(const Pool& before, const Pool& after) {
    GateRow row{before.First(), after.First()};
    std::vector<GateRow> devices;
    row.verdict = JudgePool(before, after, row, devices);
    row.pools_nodes = !AllEqual(before.cases, &CaseRow::node);
    seen_.insert(row.verdict);
    gate_.rows.push_back(row);
    gate_.rows.insert(gate_.rows.end(), devices.begin(), devices.end());
  }

  // Notes the devices that the later side has in no setting at all.
  void NoteGone(const std::map<Row, Pool>& before, const std::map<Row, Pool>& after) {
    std::set<std::pair<Text, std::string>> later;
    for (const auto& [identity, pool] : after) {
      for (const auto& [key, series] : pool.devices) later.emplace(series.row->hardware, key);
    }
    for (const auto& [identity, pool] : before) {
      for (const auto& [key, series] : pool.devices) {
        if (!later.contains({series.row->hardware, key})) gone_.insert(series.name);
      }
    }
  }

  void Conclude() {
    const std::string doubt = Doubt();
    gate_.verdict = seen_.contains(kFail) ? kFail : doubt.empty() ? kPass : kInconclusive;
    if (gate_.verdict == kInconclusive) gate_.why_inconclusive = doubt;
  }

 private:
  // Also gives the row its ratio, if there is one.
  GateVerdict JudgePool(const Pool& before, const Pool& after, GateRow& row,
                        std::vector<GateRow>& devices) {
    // A case that found no agent has no hardware, and so no counterpart.
    if (before.cases.empty() && !Where(after.cases, &CaseRow::reason, Reason::kNoAgent).empty())
      return kFail;
    const bool broke = after.HasFailed() && !before.HasFailed();
    unsteady_ |= !before.cases.empty() && !after.cases.empty() &&
                 (before.IsUnsteady() || after.IsUnsteady());
    if (before.IsUnsteady() && !after.cases.empty()) return broke ? kFail : kInconclusive;
    if (before.devices.empty()) return after.devices.empty() ? kNeither : kOnlyAfter;
    if (broke) return kFail;
    if (after.cases.empty()) return kOnlyBefore;
    if (!after.devices.empty() &&
        (before.WorkHashes() != after.WorkHashes() || after.WorkHashes().size() > 1)) {
      return kOtherWork;
    }
    return JudgeDevices(before, after, row, devices);
  }

  // Devices that both sides used are set against themselves, so that their differences cancel.
  GateVerdict JudgeDevices(const Pool& before, const Pool& after, GateRow& row,
                           std::vector<GateRow>& devices) {
    std::vector<LogSample> old_ones, new_ones;
    std::vector<GateRow> pairs;
    for (const auto& [key, series] : before.devices) {
      const auto later = after.devices.find(key);
      if (later == after.devices.end()) {
        gone_.insert(series.name);
        continue;
      }
      old_ones.push_back(SummariseLogs(series.rates));
      new_ones.push_back(SummariseLogs(later->second.rates));
      pairs.push_back({series.row, later->second.row, kInconclusive, 1, {}, series.name});
    }
    if (after.devices.empty()) return kInconclusive;
    row.paired_devices = std::ssize(pairs);
    if (pairs.empty()) {
      // The difference may be that of the devices, so it decides nothing.
      row.ratio = Ratio(SummariseLogs(after.Rates()), SummariseLogs(before.Rates()));
      unpaired_ = true;
      return kInconclusive;
    }
    const std::vector<Estimate> ratios = RatiosByDevice(new_ones, old_ones);
    row.ratio = PooledRatio(new_ones, old_ones);
    if (!row.ratio->interval) row.ratio = Level(SummariseLogs(Mapped(ratios, &Estimate::value)));
    const GateVerdict of_kind = VerdictOf(*row.ratio, tolerance_);
    std::set<GateVerdict> verdicts = {of_kind};
    for (size_t i = 0; pairs.size() > 1 && of_kind != kFail && i < pairs.size(); ++i) {
      pairs[i].ratio = ratios[i];
      pairs[i].verdict = VerdictOf(ratios[i], tolerance_);
      verdicts.insert(pairs[i].verdict);
      const bool is_worse = pairs[i].verdict != kPass && pairs[i].verdict != of_kind;
      if (is_worse && ratios[i].interval) devices.push_back(pairs[i]);
    }
    if (verdicts.contains(kFail)) return kFail;
    const bool is_whole = pairs.size() == before.devices.size();
    return is_whole && !verdicts.contains(kInconclusive) ? kPass : kInconclusive;
  }

  // Returns the first cause that keeps the gate from passing, with its remedy, or "".
  std::string Doubt() const {
    constexpr size_t kMostNames = 8;
    const std::string again =
        "repeat the first campaign with `run --like` once all its nodes are up. Under Slurm, "
        "--on each or --nodelist also keeps the same GPUs";
    if (unpaired_) return "the two sides have no device in common for some setting; " + again;
    if (unsteady_) return "a case was never steady; measure both sides with a longer --seconds";
    if (!gone_.empty()) {
      Words names(gone_.begin(), gone_.end());
      if (names.size() > kMostNames) {
        names.resize(kMostNames);
        names.push_back(Concat("and ", gone_.size() - kMostNames, " more"));
      }
      return Concat("measured before, but not after: ", Join(names, ", "), "; ", again);
    }
    if (seen_.contains(kOtherWork))
      return "the work itself has changed; measure both sides with the same model, data and script";
    if (seen_.contains(kInconclusive))
      return "the runs are too few or too noisy to tell; measure both sides with --repeat auto";
    if (seen_.contains(kPass)) return "";
    return "no setting was measured on both sides; repeat the first campaign with `run --like`";
  }

  double tolerance_;
  Gate& gate_;
  std::set<GateVerdict> seen_;
  std::set<std::string> gone_;
  bool unpaired_ = false;
  bool unsteady_ = false;
};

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
  Judge judge(tolerance, gate);
  for (const auto& [key, pool] : old_pools) judge.Add(pool, new_pools[key]);
  judge.NoteGone(old_pools, new_pools);
  judge.Conclude();
  return gate;
}

}  // namespace trainbench::analysis
