// How much memory one rank needs for a step.
#pragma once

#include "common/model/model.h"
#include "common/run/traits.h"

namespace trainbench::model {

// The parts are in bytes, at the step's peak. Stored data is no part of it.
struct MemoryEstimate {
  double weights = 0;
  double gradients = 0;
  double optimizer = 0;
  double activations = 0;
  double logits = 0;
  // The libraries, and temporary copies.
  double other = 0;

  // It cannot overflow.
  uint64_t Total() const;
};

// `micro_batch` is the samples of one forward pass. Without a device, it estimates for a CPU.
MemoryEstimate EstimateMemory(const Model& model, int64_t micro_batch,
                              const run::Configuration& configuration);

}  // namespace trainbench::model
