// What a job's checkpoints cost, by the stored results of the workload `storage`.
#pragma once

#include "coordinator/client/analysis/cases.h"
#include "coordinator/store/storage_rates.h"

namespace trainbench::model {
struct Model;
}  // namespace trainbench::model

namespace trainbench::analysis {

// The job's text has this if it was said how often checkpoints come.
inline constexpr const char* kWithCheckpoints = " with a checkpoint every ";

struct Checkpoints {
  // At most one of these is above 0. The seconds are those of training.
  double every_s = 0, every_steps = 0;
  std::string folder;  // If it is empty, the one that was measured last counts.
  std::vector<store::StorageRow> measured;
  // Returns the size of one, or 0 if that is unknown.
  std::function<double(const CaseRow&)> bytes_of = [](const CaseRow&) { return 0.0; };

  // Takes "30m" or "1000 steps". Throws InputError.
  void ParseEvery(const std::string& text);
  bool AreAsked() const { return every_s > 0 || every_steps > 0; }
  // Returns how many a job has, if they are asked for.
  double Count(double training_s, double steps) const;
  // Returns nothing unless they are asked for.
  std::string JobText() const;

  // Returns the seconds in which the case's ranks together write one, if that was measured.
  std::optional<LogSample> SecondsOfOne(const CaseRow& row) const;
  // Says what that rests on, or how to measure it. It is empty if they are neither asked for nor
  // known. No command asks for more than `most_nodes`.
  std::string About(const CaseRow& row, int64_t most_nodes = INT64_MAX) const;
};

// Returns the size of the weights and the optimizer's state, in fp32.
double CheckpointBytes(const model::Model& model);
// Does the same for a measured case. A script is taken to use Adam.
double CheckpointBytes(const CaseRow& row, const std::vector<store::DescriptionRow>& descriptions);

}  // namespace trainbench::analysis
