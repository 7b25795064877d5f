#pragma once

#include "agent/worker/engines/libtorch/device.h"

namespace trainbench::worker::libtorch {

// Takes all of a GPU's free memory. Each step writes a pattern and then its inverse to the whole of
// it, reads them back, and throws kWrongResult if a bit differs. Its amount is the bytes tested.
std::unique_ptr<Ceiling> MakeMemoryTest(const Spec& spec, Device& device);

}  // namespace trainbench::worker::libtorch
