// How large a batch may be, and the search of --batch max.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "agent/worker/events.h"
#include "agent/worker/spec.h"
#include "common/model/model.h"

namespace trainbench::worker {

// Returns the most that this process has had resident so far.
std::optional<uint64_t> PeakRamBytes();

// Throws kOutOfMemory if the rank's estimated peak and `pinned_bytes` exceed the spec's limit.
void RequireHostMemory(const Spec& spec, const model::Model& model, int64_t global_batch,
                       uint64_t pinned_bytes = 0);

// Returns the largest batch that a GPU's kernels can index. Beyond it some of them fail, and
// ruin the context.
int64_t IndexLimit(const model::Model& model);

// Returns the largest batch from 1 to `bound` that fits, or 0 if none does. That batch was tried,
// and one that is larger by one or by the share `slack` was not found to fit. It starts at `first`
// and grows fourfold before it bisects, so it never tries far more than fits.
int64_t LargestBatch(int64_t first, int64_t bound, double slack,
                     const std::function<bool(int64_t)>& fits);

struct BatchSearch {
  const Spec& spec;
  const model::Model& model;
  Events& events;
  // It returns why this global batch does not work on the GPU, if it does not.
  std::function<std::optional<Failure>(int64_t)> try_on_gpu;
  // It returns the least of the values that all ranks pass.
  std::function<int64_t(int64_t)> least;
};

// Returns the largest global batch that fits on every rank. All call it together. It warns if
// something other than memory ends the search, and throws Failure if no batch works.
int64_t FindLargestGlobalBatch(const BatchSearch& search);

inline constexpr const char* kTrialOption = "--trial";

// Runs a few steps of the spec with this batch in a fresh worker, and returns why that failed, if
// it did. After running out of memory in a capture or beyond an index limit, a process can no
// longer use its GPU.
std::optional<Failure> TryInFreshProcess(const std::string& spec_json, int64_t global_batch);

}  // namespace trainbench::worker
