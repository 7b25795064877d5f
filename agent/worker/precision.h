// What a GPU is, and what a device really computes in.
#pragma once

#include <string>
#include <vector>

#include "agent/worker/events.h"
#include "agent/worker/spec.h"

namespace trainbench::worker {

// A GPU as CUDA reports it, so a MIG instance is itself and not the GPU that it is part of.
struct Gpu {
  std::string name;
  int major = 0;
  int minor = 0;
  int multiprocessors = 0;
  uint64_t memory_bytes = 0;

  // Whether it has instructions for tf32, bf16 or fp16.
  bool Computes(Precision precision) const { return precision == Precision::kFp16 || major >= 8; }
  void Describe(Started& started) const;
};

// Sets the precision that the run really computes in, and returns warnings. `native` says whether
// the hardware has instructions for the spec's, and `recurrent` whether the model has such layers.
std::vector<std::string> DescribePrecision(const Spec& spec, bool native, bool recurrent,
                                           Started& started);

}  // namespace trainbench::worker
