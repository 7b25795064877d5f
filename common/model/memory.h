// How much memory one rank needs for a step, and how much of it moves.
#pragma once

#include "common/model/model.h"
#include "common/run/traits.h"

namespace trainbench::model {

// An estimate may be too low, so a run needs this many times as much to count as fitting.
inline constexpr double kMemoryMargin = 1.15;

// All is in bytes. Stored data is no part of it.
struct MemoryEstimate {
  // These are each at their largest. Weights include FSDP's gathered ones if they all stay.
  double weights = 0;
  double gradients = 0;
  double optimizer = 0;
  double activations = 0;
  double logits = 0;
  // It adds libraries and temporary copies. On a GPU it can be below the sum of the parts, since
  // the backward pass frees activations while it makes the gradients.
  uint64_t peak = 0;
};

// `micro_batch` is the samples of one forward pass. Without a device, it estimates for a CPU.
// The ranks are spread over `nodes`, which matters to hsdp.
MemoryEstimate EstimateMemory(const Model& model, int64_t micro_batch,
                              const run::Configuration& configuration, int64_t nodes = 1);

double LargestWeightBytes(const Model& model);

// Whether a tuned run computes the last layer with the loss, and so never holds all logits.
bool ScoresInChunks(const Model& model);
// Returns for how many of its `tokens` it then holds them.
int64_t TokensInChunk(int64_t tokens, int64_t vocabulary, bool on_cpu);

// Estimates the bytes that one rank's step moves to and from memory if nothing stays in a cache:
// each layer's output, the weights, and in training their gradients and the optimizer's state.
// `batch` is the samples of all its micro-batches.
double EstimateTraffic(const Model& model, int64_t batch, const run::Configuration& configuration,
                       int64_t nodes = 1);

}  // namespace trainbench::model
