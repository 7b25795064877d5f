#pragma once

#include <memory>

#include "agent/worker/engines/libtorch/device.h"

namespace trainbench::worker::libtorch {

// For tests: a CPU that takes the GPU's path, and gets wrong what a GPU would. It watches every
// operator of this thread for as long as it lives.
//
// - Tensors made for Where() are the device's, and all others the host's. Only a copy may mix them.
// - A capture records its operators, and a replay runs them with the same arguments and memory. The
//   host's state therefore goes stale, and waits and host tensors are refused.
// - It counts waits, runs out of memory at the given size, and throws the planned fault.
//
// It knows nothing of streams, cuDNN, or what CUDA's kernels do inside. Unlike a GPU it also runs
// the step that it captures, and its graphs keep every intermediate tensor.
std::unique_ptr<Device> OpenRehearsal(const Rehearsal& settings);

}  // namespace trainbench::worker::libtorch
