// Stands in for cuda_device.cc where LibTorch has no CUDA.
#include "agent/worker/engines/libtorch/device.h"

namespace trainbench::worker::libtorch {

std::string CudaProblem() {
  return "this worker was built without CUDA; build it against a PyTorch or LibTorch that has it";
}

std::unique_ptr<Device> OpenCuda() { throw Failure(Reason::kUnsupported, CudaProblem(), ""); }

}  // namespace trainbench::worker::libtorch
