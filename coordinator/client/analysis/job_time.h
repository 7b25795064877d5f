// What a whole training job takes: its steps, and what comes before and between them.
#pragma once

#include "coordinator/client/analysis/checkpoints.h"

namespace trainbench::analysis {

// The names are those of the metrics, without "_s".
enum class Overhead : uint8_t { kStartup, kValidation, kCheckpoint, kBetweenEpochs };
inline constexpr std::array kOverheadNames = {"startup", "validation", "checkpoint",
                                              "between_epochs"};
constexpr NameList Names(Overhead /*any*/) { return kOverheadNames; }

using RunMetrics = std::map<Text, Refs<store::RunMetricRow>>;  // They are by the id of the run.

// One case's prediction. Each run predicts the job by itself, so the interval covers all parts.
class JobTime {
 public:
  JobTime() = default;
  JobTime(const CaseRow& row, const RunList& runs, const RunMetrics& metrics, double samples,
          std::optional<double> epoch_samples, const Checkpoints& checkpoints);

  // It leaves out all overheads.
  const LogSample& Training() const { return training_; }
  // Adds those of the overheads that are known.
  LogSample With(const std::vector<Overhead>& overheads) const;
  LogSample Whole() const { return With(AllValues<Overhead>()); }

  // Returns its seconds in the whole job, or nothing if they are unknown.
  std::optional<double> Seconds(Overhead overhead) const;
  // Returns the seconds of one occurrence, also if no run could tell how often it comes.
  std::optional<double> SecondsOfOne(Overhead overhead) const;
  bool KnowsEpochs() const { return knows_epochs_; }
  // Then no result of `storage` is used.
  bool TimedItsCheckpoints() const { return timed_checkpoints_; }

 private:
  LogSample training_;
  bool knows_epochs_ = false, timed_checkpoints_ = false;
  std::optional<LogSample> by_storage_s_;
  // These two have seconds for each run.
  std::vector<double> training_s_;
  std::map<Overhead, std::vector<double>> overhead_s_;
  std::map<Overhead, double> one_s_;
};

}  // namespace trainbench::analysis
