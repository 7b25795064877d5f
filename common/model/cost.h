// What the parts of a model cost, for the estimates of arithmetic and memory.
#pragma once

#include "common/model/model.h"

namespace trainbench::model {

// What one operator costs for one sample.
struct LayerCost {
  int64_t macs = 0;
  int64_t masked_macs = 0;  // These of them are attention that a mask hides.
  // Views move nothing, and an activation can be fused with the layer before it.
  bool moves_output = true;
};

LayerCost CostOf(const Data& data, const Network& network, const Operator& op);

// Returns how many values the optimizer keeps for each weight.
int OptimizerStates(const Optimizer& optimizer);

}  // namespace trainbench::model
