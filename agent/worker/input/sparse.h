// Samples that have a few of many features, and one or more of many labels.
#pragma once

#include <span>

#include "agent/worker/input/dataset.h"

namespace trainbench::worker {

struct SparseSample {
  std::span<const int64_t> features;
  std::span<const float> values;
  std::span<const int64_t> labels;  // They are distinct, and there is at least one.
};

SparseSample SparseSampleOf(const Samples& samples, int64_t row);

// Throws kBadData unless the files agree with each other and with the model.
Samples MapSparseSplit(const SplitFiles& files, const model::Data& data);

// Each label has a few features that tell it. A sample has one to three labels, some of the
// features of each, and random others. The chance of the nth commonest label goes as 1 / (n + 10).
Samples DrawSparseSamples(const model::Data& data, uint64_t seed, DataSplit split, int64_t count);

// Returns an upper bound.
int64_t SparseSampleBytes(const model::Data& data);

}  // namespace trainbench::worker
