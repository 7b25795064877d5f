// What the parts of a model cost, for the estimates of arithmetic and memory.
#pragma once

#include "common/model/model.h"

namespace trainbench::model {

// What one operator costs for one sample.
struct LayerCost {
  int64_t macs = 0;
  // It allocates these values: its output, and what it keeps for the backward pass.
  double kept = 0;
  // It works on these values at one time.
  double at_once = kept;
  // Views move nothing, and an activation can be fused with the layer before it.
  bool moves_output = true;
  // These of `macs` are attention that a mask hides.
  int64_t masked_macs = 0;
};

LayerCost CostOf(const Data& data, const Network& network, const Operator& op);

// Returns how many values the optimizer keeps for each weight.
int OptimizerStates(const Optimizer& optimizer);

}  // namespace trainbench::model
