#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "agent/worker/input/array.h"
#include "agent/worker/input/tokens.h"
#include "agent/worker/spec.h"
#include "common/model/model.h"

namespace trainbench::worker {

// The label of a token that is not scored.
inline constexpr int64_t kUnscored = -100;

// One split, in host memory or mapped.
struct Samples {
  // Bytes are images as [height, width, channels], still to be normalised. Floating-point values
  // are what the network reads. Tokens are followed by a translation's source tokens.
  Array inputs;
  // Each sample has one, or for kNextToken one for each step. Every one is a class or kUnscored.
  Array labels;
  // The targets (see Tally) of every sample, unless `targets_by_sample` has them.
  int64_t targets_each = 1;
  std::vector<int32_t> targets_by_sample;

  // Only sparse samples (see sparse.h) have these. Then `inputs` lists all their features and
  // `labels` all their labels. The offsets say where each sample starts in those lists.
  // A last offset ends the last sample.
  Array values;
  Array input_offsets;
  Array label_offsets;

  // Only token files have it. Then `inputs` and `labels` have a type and a shape but no values, and
  // Gather() is the one way to read them.
  std::shared_ptr<const TokenWindows> tokens;

  int64_t Count() const {
    return input_offsets.Rows() > 0 ? input_offsets.Rows() - 1 : inputs.Rows();
  }
  int64_t Bytes() const { return inputs.Bytes() + labels.Bytes() + values.Bytes(); }
  int64_t Targets(std::span<const int64_t> rows) const;
  // Copies the given rows of `inputs` and of `labels`, one after the other.
  void Gather(std::span<const int64_t> rows, std::byte* inputs_out, std::byte* labels_out) const;
};

struct Dataset {
  Samples train;
  Samples test;  // It is empty if the data has none, or the run has no test.
  bool shuffled = true;
};

// Counts the spec's training samples. Synthetic data is rounded up to whole batches of
// `global_batch`, unless the spec limits it.
int64_t CountTrainingSamples(const Spec& spec, const model::Model& model, int64_t global_batch);

// Returns the memory that LoadDataset allocates. Mapped files count as none.
uint64_t DatasetMemory(const Spec& spec, const model::Model& model, int64_t global_batch);

// Maps the spec's files, or draws synthetic data. Throws kBadData if the files do not
// suit the model.
Dataset LoadDataset(const Spec& spec, const model::Model& model, int64_t global_batch);

enum class DataSplit : uint8_t { kTrain, kTest };

// Draws the first `count` samples of a split. Each depends only on the model's data, the seed
// and its own number. Labels are uniform, and except for uniform tokens they can be learnt.
Samples DrawSamples(const model::Model& model, uint64_t seed, DataSplit split, int64_t count,
                    int threads);

int64_t SyntheticSampleBytes(const model::Model& model);

}  // namespace trainbench::worker
