// How large a batch may be, as far as that can be told without trying.
#pragma once

#include <cstdint>

#include "agent/worker/spec.h"
#include "common/model/model.h"

namespace trainbench::worker {

// The host memory that one rank will need at its peak, estimated without allocating any.
uint64_t HostMemory(const Spec& spec, const model::Model& model, int64_t global_batch);

// Throws Failure "out_of_memory" if that and `pinned_bytes` are beyond the spec's limit.
void RequireHostMemory(const Spec& spec, const model::Model& model, int64_t global_batch,
                       uint64_t pinned_bytes = 0);

// The largest batch of one rank that a GPU's kernels can index. Beyond it some of them fail, and
// ruin the context.
int64_t IndexLimit(const model::Model& model);

}  // namespace trainbench::worker
