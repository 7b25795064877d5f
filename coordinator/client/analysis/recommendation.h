#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/client/analysis/presentation.h"
#include "coordinator/client/analysis/record.h"

// Which of the measured settings to use for a job.
namespace trainbench::analysis {

struct Job {
  // "time", "gpu-hours", "energy" or "cost".
  std::string goal;
  // One of them is above 0.
  double samples = 0;
  double epochs = 0;
  std::optional<double> deadline_s;
  // Of an hour on all that a case uses, if the site gives a price.
  std::function<std::optional<double>(const Record& of_case)> price_per_hour;
  std::string currency;
};

// A row for each measured case of one workload, with these columns added. Only cases with the same
// work, tuning and global batch are rivals, since another batch needs another number of samples.
//
//   contest: numbers the groups of rivals; place: from 1, or NULL with why_not
//   job_samples, time_s, value (of the goal, in `unit`); time_s and value also _low and _high
//   verdict: against the winner; sbatch: the winner's lines; next: what to measure, as a command
//
// The tables are as store::Cases, RunCosts and CaseMetrics give them. Throws InputError.
Table Recommend(const Table& cases, const std::string& workload, const Table& runs,
                const Table& metrics, const Job& job);

// The ranking of one contest for people.
Section PresentContest(const Records& contest, const Job& job);

// How the winner's setting scales with the number of ranks. It has no rows if only one was
// measured.
class ScalingTables {
 public:
  explicit ScalingTables(const Records& recommended);

  Section Of(const Record& winner) const;

 private:
  Records all_;
  std::map<Row, std::vector<size_t>> kin_;
};

}  // namespace trainbench::analysis
