#include "coordinator/client/analysis/warnings.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "common/base/text.h"
#include "coordinator/client/analysis/wording.h"

namespace trainbench::analysis {
namespace {

using Warning = std::optional<std::string>;

// With fewer runs, neither a trend nor an outlier can be told from noise.
constexpr size_t kFewestRuns = 5;
constexpr size_t kMostListed = 3;

Warning Drift(const Records& runs) {
  const std::vector<double> rates = Numbers(runs, "samples_per_s");
  if (rates.size() < kFewestRuns) return {};
  const auto [change, interval] = Trend(rates);
  if (std::abs(std::log(change)) < 0.05 || (interval->low <= 1 && interval->high >= 1)) return {};
  return fmt::format("throughput {} by {} from the first run to the last; {}",
                     change > 1 ? "rose" : "fell", PercentText(std::abs(change - 1)),
                     runs.front()["pairing"] == Cell()
                         ? "use --repeat auto, whose paired rounds see through drift"
                         : "paired speed-ups are unaffected, but samples/s holds only on average");
}

Warning Outlier(const Records& runs) {
  std::vector<double> logs = Numbers(runs, "samples_per_s");
  if (logs.size() < kFewestRuns) return {};
  for (double& value : logs) value = std::log(value);
  const double median = Median(logs);
  const auto farthest =
      std::ranges::max_element(logs, {}, [&](double value) { return std::abs(value - median); });
  const double distance = *farthest - median;
  if (std::abs(distance) <= std::max(0.1, 5 * ScaledMad(logs))) return {};
  return fmt::format(
      "run {} is an outlier, {} {} than the median; it still counts, so repeat on a quiet node",
      runs[farthest - logs.begin()].Text("run_id"), PercentText(std::abs(std::expm1(distance))),
      distance > 0 ? "faster" : "slower");
}

Warning OtherLoad(const Records& runs) {
  const double load = Mean(runs, "other_load").value_or(0);
  if (load < 0.1) return {};
  return fmt::format(
      "other processes took {} of its cores on {}; stop them, or under Slurm add "
      "--sbatch=--exclusive",
      PercentText(load), runs.front().Text("node"));
}

Warning Throttled(const Records& runs) {
  const Warning cause = Throttling(runs);
  return cause ? Warning(*cause + "; have its cooling and power looked at") : cause;
}

std::map<std::string, std::string> TooManyThreads(const Records& cases) {
  std::map<std::string, std::string> warnings;
  for (const Records& sweep : AlikeBut(cases, {"threads"})) {
    const Record best = std::ranges::max(sweep, {}, Rate);
    for (const Record& of : sweep) {
      const auto [ratio, interval] = RateRatio(of, best);
      if (of.Number("threads") <= best.Number("threads") || !interval || interval->high >= 1) {
        continue;
      }
      warnings[of.Text("case_id")] = fmt::format(
          "{} threads are too many, and {} slower than {}; use --threads {}", of.Text("threads"),
          PercentText(1 - ratio), best.Text("threads"), best.Text("threads"));
    }
  }
  return warnings;
}

}  // namespace

std::optional<std::string> Throttling(const Records& runs) {
  const double share = Mean(runs, "throttled").value_or(0);
  if (share < 0.2) return std::nullopt;
  const Record worst =
      std::ranges::max(runs, {}, [](const Record& run) { return run.Number("throttled"); });
  // NVML's bits for software and hardware thermal slowdown, and for the power brake.
  const auto reasons = static_cast<int64_t>(worst.Number("throttle_reasons"));
  const char* cause = reasons & 0x60   ? "too hot"
                      : reasons & 0x80 ? "power brake"
                                       : "by its hardware";
  return fmt::format("a GPU on {} was throttled ({}) for {} of the time",
                     worst.Text("throttled_node"), cause, PercentText(share));
}

CaseWarnings WarningsByCase(const Table& cases, const Table& runs) {
  CaseWarnings warnings;
  const std::vector<Records> by_case = GroupBy(Measured(RecordsOf(runs)), {"case_id"});
  for (const auto find : {Throttled, OtherLoad, Drift, Outlier}) {
    auto& found = warnings.emplace_back();
    for (const Records& of_case : by_case) {
      if (const Warning warning = find(of_case)) found[of_case.front().Text("case_id")] = *warning;
    }
  }
  warnings.push_back(TooManyThreads(Measured(RecordsOf(cases))));
  return warnings;
}

Words Summarise(const CaseWarnings& warnings, const Table& cases) {
  const CaseIds ids(Measured(RecordsOf(cases)));
  Words lines;
  for (const auto& by_case : warnings) {
    size_t count = 0;
    for (const auto& [id, text] : by_case) {
      if (++count > kMostListed) break;
      lines.push_back(ids.Of(id) + ": " + text);
    }
    if (count > kMostListed) {
      lines.back() += Concat(" (and likewise ", by_case.size() - kMostListed, " more)");
    }
  }
  return lines;
}

}  // namespace trainbench::analysis
