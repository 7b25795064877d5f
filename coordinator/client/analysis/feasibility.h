// Judges a case before it is suggested.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "common/model/model.h"
#include "coordinator/client/analysis/known_agents.h"

namespace trainbench::analysis {

class Feasibility {
 public:
  // `cases` are all that have been run. For a model without a description, it judges by the engine.
  Feasibility(const CaseList& cases, std::vector<store::DescriptionRow> descriptions);

  // Returns whether `run` would accept it, and it would fit into the memory of such nodes.
  bool CanRun(const Variant& variant, const Capacity& capacity);
  // Returns whether no case had its settings, whether that succeeded or not.
  bool IsNew(const Variant& variant) const;

 private:
  // Returns null for a script, and for a model that cannot be lowered.
  const model::Model* ModelOf(const CaseRow& row);
  bool Fits(const Variant& variant, const Capacity& capacity);

  std::vector<store::DescriptionRow> descriptions_;
  // These hold hashes of variants, both with and without their place.
  std::unordered_set<size_t> run_;
  std::unordered_map<size_t, int64_t> least_too_large_;  // The key leaves out the batch.
  // Lowering is slow, and the cases of one model come together, so the last model is kept.
  Row model_key_;
  std::optional<model::Model> model_;
};

}  // namespace trainbench::analysis
