#pragma once

#include <variant>

#include "agent/worker/engines/libtorch/gpu/layer_kernels.h"
#include "agent/worker/engines/libtorch/gpu/update_kernel.h"

namespace trainbench::worker::libtorch::gpu {

// A struct, so that others can declare it.
struct Kernel {
  Grid grid;
  std::variant<Norm, NormGradient, Gate, Rotate, CrossEntropy, Update> work;
};

inline constexpr int kMostThreads = 512;

// Queues the kernel on a cudaStream_t. It exists only in a worker that was built with nvcc.
void LaunchOnCuda(const Kernel& kernel, void* stream);

}  // namespace trainbench::worker::libtorch::gpu
