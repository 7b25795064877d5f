#include "coordinator/store/warnings.h"

#include <cmath>

namespace trainbench::store {
namespace {

using analysis::PercentText;
using Warning = std::optional<std::string>;

// With fewer runs, neither a trend nor an outlier can be told from noise.
constexpr size_t kFewestRuns = 5;

Warning Drift(const RunList& runs) {
  if (runs.size() < kFewestRuns) return {};
  const auto [change, interval] = analysis::Trend(Numbers(runs, &RunRow::samples_per_s));
  if (std::abs(std::log(change)) < 0.05 || (interval->low <= 1 && interval->high >= 1)) return {};
  return Concat("throughput ", change > 1 ? "rose" : "fell", " by ",
                PercentText(std::abs(change - 1)), " from the first run to the last; ",
                runs[0]->pairing
                    ? "paired speed-ups are unaffected, but samples/s is only an average"
                    : "use --repeat auto, whose paired rounds see through drift");
}

Warning Outlier(const RunList& runs) {
  if (runs.size() < kFewestRuns) return {};
  std::vector<double> logs = Numbers(runs, &RunRow::samples_per_s);
  for (double& value : logs) value = std::log(value);
  const double median = analysis::Median(logs);
  const auto farthest =
      std::ranges::max_element(logs, {}, [&](double value) { return std::abs(value - median); });
  const double distance = *farthest - median;
  if (std::abs(distance) <= std::max(0.1, 5 * analysis::ScaledMad(logs))) return {};
  return Concat("run ", runs[farthest - logs.begin()]->run_id, " is an outlier, ",
                PercentText(std::abs(std::expm1(distance))), distance > 0 ? " faster" : " slower",
                " than the median; it still counts, so repeat on a quiet node");
}

// `row` is null if the runs' case is not known.
Warning OtherLoad(const RunList& runs, const CaseRow* row) {
  const std::optional<double> load = FindOtherLoad(runs);
  if (!load) return {};
  const char* remedy = "; stop them, or use a quieter machine";
  if (row != nullptr && row->exclusive) {
    remedy = ", though its job was exclusive; have an administrator look for them";
  } else if (row != nullptr && row->partition) {
    remedy = "; stop them, or add --sbatch=--exclusive";
  }
  return Concat("other processes took ", PercentText(*load), " of its cores on ", runs[0]->node,
                remedy);
}

Warning Throttled(const RunList& runs) {
  const std::optional<Throttling> throttling = FindThrottling(runs);
  if (!throttling) return {};
  return Describe(*throttling) + "; have its cooling and power looked at";
}

std::map<Text, std::string> TooManyThreads(const CaseList& cases) {
  std::map<Text, std::string> warnings;
  for (const CaseList& sweep : AlikeBut(cases, {scheduler::Axis::kThreads})) {
    const CaseRow& best = Fastest(sweep);
    for (const CaseRow* row : sweep) {
      if (!best.threads || row->threads <= best.threads) continue;
      const auto [ratio, interval] = RateRatio(*row, best);
      if (!interval || interval->high >= 1) continue;
      warnings[row->case_id] =
          Concat(*row->threads, " threads are too many, and ", PercentText(1 - ratio),
                 " slower than ", *best.threads, "; use --threads ", *best.threads);
    }
  }
  return warnings;
}

}  // namespace

std::optional<double> FindOtherLoad(const RunList& runs) {
  const std::optional<double> load = Mean(runs, &RunRow::other_load);
  return load < 0.1 ? std::nullopt : load;
}

std::optional<Throttling> FindThrottling(const RunList& runs) {
  const std::optional<double> share = Mean(runs, &RunRow::throttled);
  if (share < 0.2) return std::nullopt;
  const RunRow* worst = std::ranges::max(runs, {}, &RunRow::throttled);
  return Throttling{worst->throttled_node, worst->throttle_reasons.value_or(0), *share};
}

std::string Describe(const Throttling& throttling) {
  // These are NVML's bits for software and hardware thermal slowdown, and for the power brake.
  const char* cause = throttling.reasons & 0x60   ? "too hot"
                      : throttling.reasons & 0x80 ? "power brake"
                                                  : "by its hardware";
  return Concat("a GPU on ", throttling.node, " was throttled (", cause, ") for ",
                PercentText(throttling.share), " of the time");
}

CaseWarnings WarningsByCase(const CaseList& cases, const RunList& runs) {
  CaseWarnings warnings;
  const auto has_rate = [](const RunRow& run) { return run.samples_per_s > 0; };
  const auto by_case = IndexBy(Where(runs, has_rate), &RunRow::case_id);
  std::map<Text, const CaseRow*> rows;
  for (const CaseRow* row : cases) rows[row->case_id] = row;
  const std::function<Warning(const RunList&)> finders[] = {
      Throttled, [&](const RunList& own) { return OtherLoad(own, rows[own[0]->case_id]); }, Drift,
      Outlier};
  for (const auto& find : finders) {
    auto& found = warnings.emplace_back();
    for (const auto& [case_id, own_runs] : by_case) {
      if (const Warning warning = find(own_runs)) found[case_id] = *warning;
    }
  }
  warnings.push_back(TooManyThreads(Measured(cases)));
  return warnings;
}

}  // namespace trainbench::store
