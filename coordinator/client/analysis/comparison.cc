#include "coordinator/client/analysis/comparison.h"

#include "coordinator/client/analysis/wording.h"
#include "coordinator/statistics/rounds.h"

namespace trainbench::analysis {
namespace {

bool SeeksAccuracy(const CaseRow& row) { return row.ends_by == store::Ending::kAccuracy; }

// This key is equal for the cases that are ranked together.
Row RankingKey(const CaseRow& row) {
  return {row.work_hash, SeeksAccuracy(row) ? SettingOf(row, Axis::kLength) : SkipsWork(row)};
}

// Knows how fast each case is: by its throughput, or if it seeks an accuracy, by its time to that.
class Speeds {
 public:
  explicit Speeds(const RunList& runs) : runs_(IndexBy(runs, &RunRow::case_id)) {}

  bool IsKnown(const CaseRow& row) { return !SeeksAccuracy(row) || !ByRound(row).empty(); }

  // Returns nothing unless the two took turns.
  std::optional<Estimate> Paired(const CaseRow& row, const CaseRow& baseline) {
    const RunList &own = runs_[row.case_id], &other = runs_[baseline.case_id];
    if (own.empty() || other.empty() || !own[0]->pairing || own[0]->pairing != other[0]->pairing)
      return std::nullopt;
    return PairedRatio(ByRound(row), ByRound(baseline));
  }

  LogSample Sample(const CaseRow& row) {
    if (!SeeksAccuracy(row)) return SampleOf(row);
    std::vector<double> rates;
    for (const auto& [round, rate] : ByRound(row)) rates.push_back(rate);
    return SummariseLogs(rates);
  }

 private:
  // Returns none unless every run reached the accuracy that it sought.
  RoundRates ByRound(const CaseRow& row) {
    RoundRates rates;
    for (const RunRow* run : Where(runs_[row.case_id], &RunRow::samples_per_s)) {
      if (SeeksAccuracy(row) && run->reason) return {};
      rates[run->round] = SeeksAccuracy(row) ? 1 / run->train_s.value() : *run->samples_per_s;
    }
    return rates;
  }

  std::map<Text, RunList> runs_;
};

Verdict Judge(const CaseRow& row, Speeds& speeds, Comparison& comparison) {
  const CaseRow& baseline = *comparison.baseline;
  if (!speeds.IsKnown(row)) return Verdict::kAccuracyNotReached;
  if (!speeds.IsKnown(baseline)) return Verdict::kBaselineNotReached;
  comparison.speedup = Estimate{1};
  if (&row == &baseline) return Verdict::kBaseline;
  const std::optional<Estimate> paired = speeds.Paired(row, baseline);
  comparison.paired = paired.has_value();
  comparison.speedup = paired ? *paired : Ratio(speeds.Sample(row), speeds.Sample(baseline));
  const std::optional<Interval>& interval = comparison.speedup->interval;
  return !interval            ? Verdict::kNoInterval
         : interval->low > 1  ? Verdict::kFaster
         : interval->high < 1 ? Verdict::kSlower
                              : Verdict::kNoClearDifference;
}

// Sets each case against the one with the fewest ranks that shares one of its batches, and if it
// can against one with as many threads.
void AddScaling(const CaseList& family, ComparedCases& compared) {
  if (AllEqual(family, &CaseRow::ranks)) return;
  std::map<const CaseRow*, CaseList> bases;
  for (const auto batch : kScalingBatches) {
    for (const CaseList& line : GroupBy(family, batch)) {
      const int64_t fewest = std::ranges::min(line, {}, &CaseRow::ranks)->ranks;
      const CaseList smallest = Where(line, &CaseRow::ranks, fewest);
      const auto by_threads = IndexBy(smallest, &CaseRow::threads);
      for (const CaseRow* row : line) {
        if (row->ranks == fewest) continue;
        const auto alike = by_threads.find(row->threads);
        bases[row].push_back(alike == by_threads.end() ? smallest[0] : alike->second[0]);
      }
    }
  }
  for (const auto& [row, candidates] : bases) {
    const CaseRow* base = std::ranges::min(candidates, {}, [&](const CaseRow* other) {
      return std::tuple(other->ranks, other->threads != row->threads, other);
    });
    compared[row].scaling_efficiency =
        *row->samples_per_s / *base->samples_per_s / (Units(*row) / Units(*base));
  }
}

void AddMetrics(const std::vector<store::MetricRow>& metrics, ComparedCases& compared) {
  const std::map<std::string, std::optional<double> Comparison::*> fields = {
      {"exposed_communication", &Comparison::exposed_communication},
      {"latency_p50", &Comparison::latency_p50},
      {"latency_p99", &Comparison::latency_p99},
      {"time_to_accuracy", &Comparison::time_to_accuracy},
      {"read_bytes_per_s", &Comparison::read_bytes_per_s},
      {"small_writes_per_s", &Comparison::small_writes_per_s},
      {"small_reads_per_s", &Comparison::small_reads_per_s}};
  auto by_id = IndexBy(compared.cases, &CaseRow::case_id);
  for (const store::MetricRow& metric : metrics) {
    // A mean of only the runs that reached an accuracy would flatter the case.
    if (metric.is_partial || !fields.contains(*metric.name)) continue;
    for (const CaseRow* row : by_id[metric.case_id])
      compared[row].*fields.at(*metric.name) = metric.value;
  }
}

}  // namespace

ComparedCases Compare(const std::vector<CaseRow>& cases,
                      const std::vector<store::MetricRow>& metrics, const RunList& runs,
                      const std::string& baseline) {
  ComparedCases compared{RefsTo(cases), std::vector<Comparison>(cases.size())};
  AddMetrics(metrics, compared);
  Speeds speeds(runs);
  bool baseline_found = baseline.empty();
  for (const CaseList& rivals : GroupBy(Measured(compared.cases), RankingKey)) {
    auto chosen = std::ranges::find_if(rivals, [&](const CaseRow* row) {
      return *row->case_id == baseline || ShortCaseId(row->case_id) == baseline;
    });
    baseline_found = baseline_found || chosen != rivals.end();
    if (chosen == rivals.end()) {
      chosen = std::ranges::min_element(rivals, {}, [&](const CaseRow* row) {
        return std::pair(!speeds.IsKnown(*row), row->ranks);
      });
    }
    for (const CaseRow* row : rivals) {
      compared[row].baseline = *chosen;
      compared[row].verdict = Judge(*row, speeds, compared[row]);
    }
    for (const CaseList& family : GroupBy(rivals, ScalingFamily)) AddScaling(family, compared);
  }
  if (!baseline_found) {
    throw InputError("no measured case is called '" + baseline + "'",
                     "give one from the first column of `trainbench compare`");
  }
  return compared;
}

}  // namespace trainbench::analysis
