// The parts that the Framework of libtorch builds on a device.
#pragma once

#include "agent/worker/engine.h"
#include "agent/worker/engines/libtorch/device.h"
#include "agent/worker/engines/libtorch/ranks.h"

namespace trainbench::worker::libtorch {

// `ranks` is null if there are no others.
std::unique_ptr<Engine> MakeEngine(const Job& job, Device& device, Ranks* ranks);
// This engine trains a model with sparse input, using the full softmax.
std::unique_ptr<Engine> MakeSparseEngine(const Job& job, Device& device);

// See Framework::BuildCollective.
std::unique_ptr<Collective> MakeCollective(const Spec& spec, Device& device, Ranks& ranks,
                                           const std::string& operation, int64_t elements);
// `kind` is "matmul", "memory" or "transfer", or "peak" for what MFU is a share of.
std::unique_ptr<Ceiling> MakeCeiling(const Spec& spec, Device& device, const std::string& kind);

}  // namespace trainbench::worker::libtorch
