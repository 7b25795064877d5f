#pragma once

#include <exception>

#include "agent/worker/engines/libtorch/device.h"

namespace trainbench::worker::libtorch {

// The meaning of an exception from LibTorch. `device` is null if it was never opened.
Failure ExplainError(const std::exception& error, const Spec& spec, const Device* device);

}  // namespace trainbench::worker::libtorch
