#include <cuda_runtime.h>

#include "agent/worker/engines/libtorch/gpu/kernels.h"

namespace trainbench::worker::libtorch::gpu {
namespace {

template <typename Work>
__global__ void __launch_bounds__(kMostThreads, 2) Run(const Work work) {
  work({blockIdx.x, gridDim.x, static_cast<int>(threadIdx.x), static_cast<int>(blockDim.x)});
}

struct Launcher {
  Grid grid;
  cudaStream_t stream;

  template <typename Work>
  void operator()(const Work& work) const {
    Run<<<static_cast<unsigned>(grid.blocks), grid.threads, 0, stream>>>(work);
  }
};

}  // namespace

void LaunchOnCuda(const Kernel& kernel, void* stream) {
  std::visit(Launcher{kernel.grid, static_cast<cudaStream_t>(stream)}, kernel.work);
}

}  // namespace trainbench::worker::libtorch::gpu
