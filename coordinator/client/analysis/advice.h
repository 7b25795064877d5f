// Suggests the next command to run.
#pragma once

#include <set>

#include "common/model/model.h"
#include "coordinator/client/analysis/explanation.h"
#include "coordinator/client/analysis/recommendation.h"

namespace trainbench::analysis {

// Returns the command that would decide a candidate's place, or nothing if that is decided.
std::string CommandToDecide(const Candidate& candidate);

// Returns the command whose runs would meet the overheads that a script's time leaves out.
std::string CommandToMeasureOverheads(const Candidate& candidate);

// It asks what the engine can do with the model, and which GPUs are known, so that no suggestion
// would be refused.
class Advisor {
 public:
  // Returns the command that a campaign was started with, or nothing if it took several.
  using FindCommand = std::function<std::string(const Text& campaign_id)>;

  // For a model that is not among them, it judges by the engine alone.
  Advisor(std::vector<store::DescriptionRow> descriptions,
          const std::vector<store::AgentRow>& agents, FindCommand find_command = {});

  std::string Next(const Explanation& step);
  // `one_size` says that all cases of the workload have the same number of ranks.
  std::set<std::string> Next(const Ranking& ranking, bool one_size);

 private:
  // Returns whether the case could also run with that change.
  bool Allows(const CaseRow& row, const std::function<void(run::Configuration&)>& change);
  std::string AfterEditing(const CaseRow& row) const;
  std::string AfterCeiling(const Explanation& step, const std::string& larger_batch);

  std::vector<store::DescriptionRow> descriptions_;
  FindCommand find_command_;
  std::set<Text> gpu_partitions_;  // A GPU outside Slurm has the empty one.
  // Lowering is slow, and the cases of one model come together, so the last model is kept.
  Row model_key_;
  std::optional<model::Model> model_;
};

}  // namespace trainbench::analysis
