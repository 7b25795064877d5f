// How --shard and --tensor-parallel divide a model among the ranks.
#pragma once

#include <optional>

#include "common/model/model.h"
#include "common/run/traits.h"

namespace trainbench::model {

// The sides of the mesh of ranks, from that of neighbours outwards.
struct Layout {
  int64_t tensor = 1;  // So many split each layer, and read the same samples.
  int64_t shards = 1;
  int64_t replicas = 1;

  // Otherwise each rank has the whole model, as without these options.
  bool Divides() const { return tensor * shards > 1; }
};

Layout LayoutOf(const run::Configuration& configuration, int64_t nodes);
// Returns why the ranks form no mesh, whatever the model, with advice.
std::optional<InputError> RefusalOfRanks(const run::Configuration& configuration, int64_t nodes);

// What tensor parallelism does with an operator. The Python engine knows these by their numbers.
enum class Split : uint8_t {
  kWhole,
  kColumns,  // An MLP's first layer, of whose units each rank computes some.
  kRows,     // Its second layer, whose output is the sum of all ranks'.
  kHeads,
  kBetween,  // It works on single values between the two layers of an MLP.
};

inline bool SplitsOutput(Split split) {
  return split == Split::kColumns || split == Split::kBetween;
}

// Returns one for each operator.
std::vector<Split> SplitsOf(const Network& network);

// Returns why the model's layers cannot be divided so. model::Refusal includes it.
std::optional<InputError> RefusalToSplit(const Model& model,
                                         const run::Configuration& configuration);

}  // namespace trainbench::model
