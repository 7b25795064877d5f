// The timing loop of the workload `storage`.
#pragma once

#include "agent/worker/spec.h"
#include "agent/worker/timing/stopwatch.h"

namespace trainbench::worker::storage {

struct Work {
  std::string path;
  uint64_t bytes = 0;  // It is the size of a checkpoint, over all ranks.
};

// Reads it from a WorkerSpec that ParseSpec has accepted. Throws kBadSpec.
Work ParseWork(std::string_view spec_json);

// All ranks at once write a checkpoint and read it back, which is one step, and at the end small
// files. Sends every event up to the phase "report". The result's samples are the millions of bytes
// that this rank wrote, and its time is that in which all ranks wrote theirs.
// Throws kNoSpace, kStorageError and kWrongResult.
Finished Measure(const Bench& bench, const Spec& spec, const Work& work, Started started);

}  // namespace trainbench::worker::storage
