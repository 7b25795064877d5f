// --batch max.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "agent/worker/events.h"
#include "agent/worker/spec.h"
#include "common/model/model.h"

namespace trainbench::worker {

// The largest batch from 1 to `bound` that fits, or 0 if none does. The batch returned was tried,
// and one that is larger by one or by the share `slack` was not found to fit. It starts at `first`
// and grows fourfold before it bisects, so it never tries far more than fits.
int64_t LargestBatch(int64_t first, int64_t bound, double slack,
                     const std::function<bool(int64_t)>& fits);

struct BatchSearch {
  const Spec& spec;
  const model::Model& model;
  Events& events;
  // Why this global batch does not work on the GPU, if it does not.
  std::function<std::optional<Failure>(int64_t)> try_on_gpu;
  // The least of the values that all ranks pass.
  std::function<int64_t(int64_t)> least;
};

// The largest global batch that fits on every rank. All of them call it together. It warns if
// something other than memory ends the search, and throws Failure if no batch works.
int64_t FindLargestGlobalBatch(const BatchSearch& search);

}  // namespace trainbench::worker
