#include "coordinator/client/analysis/job_time.h"

#include <cmath>

namespace trainbench::analysis {
namespace {

using Values = std::vector<std::optional<double>>;

Values MetricOf(const RunList& runs, const RunMetrics& metrics, const std::string& name) {
  Values values(runs.size());
  for (size_t i = 0; i < runs.size(); ++i) {
    const auto own = metrics.find(runs[i]->run_id);
    if (own == metrics.end()) continue;
    for (const store::RunMetricRow* metric : own->second) {
      if (*metric->name == name) values[i] = metric->value;
    }
  }
  return values;
}

std::optional<double> MeanOf(const Values& values) {
  double sum = 0, count = 0;
  for (const std::optional<double>& value : values) {
    sum += value.value_or(0);
    count += value ? 1 : 0;
  }
  return count > 0 ? std::optional(sum / count) : std::nullopt;
}

}  // namespace

JobTime::JobTime(const CaseRow& row, const RunList& all_runs, const RunMetrics& metrics,
                 double samples, std::optional<double> epoch_samples,
                 const Checkpoints& checkpoints)
    : training_(SampleOf(row)), knows_epochs_(epoch_samples > 0) {
  training_.mean = std::log(samples) - training_.mean;
  const RunList runs =
      Where(all_runs, [](const RunRow& run) { return run.samples_per_s > 0 && run.steps > 0; });
  if (runs.empty()) return;
  for (const RunRow* run : runs) training_s_.push_back(samples / *run->samples_per_s);
  const double step_samples = *Mean(runs, &RunRow::samples) / *Mean(runs, &RunRow::steps);

  for (const Overhead overhead : AllValues<Overhead>()) {
    Values seconds = MetricOf(runs, metrics, Concat(Name(overhead), "_s"));
    std::optional<double> count;
    if (overhead == Overhead::kStartup) {
      count = 1;
      // A workload reports no start-up of its own.
      for (size_t i = 0; i < runs.size(); ++i) {
        if (!seconds[i]) seconds[i] = runs[i]->setup_s.value_or(0) + runs[i]->warmup_s.value_or(0);
      }
    } else if (const auto period =
                   MeanOf(MetricOf(runs, metrics, Concat(Name(overhead), "_period_steps")));
               period > 0) {
      count = samples / step_samples / *period;
    } else if (overhead == Overhead::kBetweenEpochs && knows_epochs_) {
      count = samples / *epoch_samples;
    }
    std::optional<double> usual = MeanOf(seconds);
    if (overhead == Overhead::kCheckpoint) {
      timed_checkpoints_ = usual.has_value();
      if (!usual) by_storage_s_ = checkpoints.SecondsOfOne(row);
      if (by_storage_s_) usual = Level(*by_storage_s_).value;
      if (checkpoints.AreAsked())
        count = checkpoints.Count(Level(training_).value, samples / step_samples);
    }
    if (!usual) continue;
    one_s_[overhead] = *usual;
    if (!count) continue;
    // A run that ended before it met one would have taken as long as the others.
    for (const std::optional<double>& own : seconds)
      overhead_s_[overhead].push_back(*count * std::max(0.0, own.value_or(*usual)));
  }
}

LogSample JobTime::With(const std::vector<Overhead>& overheads) const {
  if (training_s_.empty()) return training_;
  std::vector<double> totals = training_s_;
  for (const auto& [overhead, seconds] : overhead_s_) {
    if (std::ranges::count(overheads, overhead) > 0)
      std::ranges::transform(totals, seconds, totals.begin(), std::plus());
  }
  LogSample total = SummariseLogs(totals);
  const std::optional<double> checkpoint_s = Seconds(Overhead::kCheckpoint);
  if (by_storage_s_ && checkpoint_s && total.count > 1 &&
      std::ranges::count(overheads, Overhead::kCheckpoint) > 0) {
    // All runs share the storage's rate, so their spread lacks its error.
    const double error = *checkpoint_s / std::exp(total.mean) * by_storage_s_->deviation /
                         std::sqrt(by_storage_s_->count);
    total.deviation = std::hypot(total.deviation, error * std::sqrt(total.count));
  }
  return total;
}

std::optional<double> JobTime::Seconds(Overhead overhead) const {
  if (!overhead_s_.contains(overhead)) return std::nullopt;
  const std::vector<double>& seconds = overhead_s_.at(overhead);
  return std::reduce(seconds.begin(), seconds.end()) / seconds.size();
}

std::optional<double> JobTime::SecondsOfOne(Overhead overhead) const {
  return one_s_.contains(overhead) ? std::optional(one_s_.at(overhead)) : std::nullopt;
}

}  // namespace trainbench::analysis
