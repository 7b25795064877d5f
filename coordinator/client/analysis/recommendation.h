// Decides which of the measured settings to use for a training job.
#pragma once

#include "coordinator/client/analysis/job_time.h"

namespace trainbench::analysis {

enum class Goal : uint8_t { kTime, kGpuHours, kEnergy, kCost };
inline constexpr std::array kGoalNames = {"time", "gpu-hours", "energy", "cost"};
constexpr NameList Names(Goal /*any*/) { return kGoalNames; }

struct TrainingJob {
  Goal goal = Goal::kTime;
  // One of `samples`, `epochs` and `tokens` is above 0.
  double samples = 0;
  double epochs = 0;
  std::optional<double> deadline_s;
  // Returns the price of an hour on all that a case uses, if the site gives one.
  std::function<std::optional<double>(const CaseRow&)> price_per_hour;
  std::string currency;
  double tokens = 0;
  Checkpoints checkpoints;
};

enum class Rating : uint8_t {
  kBest,
  kLeads,  // It is first, but not clearly ahead of all others.
  kWorse,
  kNoClearDifference,
  kNoInterval,
  // These say why a case has no place.
  kSkipsWork,
  kNoGpu,
  kNoPrice,
  kSharedNode,
  kUnknownEnergy,
  kMissesDeadline,
  kMayMissDeadline
};

// Returns whether users run such code. They do not run our tuned loops.
bool HasTime(const CaseRow& row);

// What one case would take for the job.
struct Candidate {
  const CaseRow* row = nullptr;
  RunList runs;
  double samples = 0;
  // Without one, its figures only order the candidates.
  bool has_time = true;
  JobTime job_time;
  LogSample time_s;                // It has all overheads that are known.
  std::optional<LogSample> value;  // It is in the unit of the goal.
  // Its place follows from this value, which has only the overheads that all its rivals met too.
  std::optional<LogSample> ranked_value;
  bool with_cpu_energy = false;  // It is the same for all candidates of a ranking.
  Rating verdict = Rating::kWorse;

  bool IsRanked() const { return verdict < Rating::kSkipsWork; }
};

// The cases of one work and one kind of loop, best first. Those that are not ranked come last.
using Ranking = std::vector<Candidate>;

// Returns the overheads that all candidates know.
std::vector<Overhead> SharedOverheads(const Ranking& ranking);

// The rankings with times come first.
// Throws InputError if the job is in epochs or tokens, and a case does not know their size.
std::vector<Ranking> Recommend(const CaseList& measured, const RunList& runs,
                               const std::vector<store::MetricRow>& metrics, const TrainingJob& job,
                               const std::vector<store::RunMetricRow>& overheads = {});

// Finds the candidates that scale a case weakly or strongly.
class ScalingIndex {
 public:
  explicit ScalingIndex(const std::vector<Ranking>& rankings);

  // The one with the least hardware comes first.
  Refs<Candidate> For(const CaseRow& row) const;

 private:
  Refs<Candidate> all_;
  std::map<Row, std::vector<size_t>> places_;
};

}  // namespace trainbench::analysis
