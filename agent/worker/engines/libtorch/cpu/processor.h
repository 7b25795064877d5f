// Every choice that depends on the processor. All follow from a few facts, which a test may
// replace.
#pragma once

#include <string>

#include "agent/worker/engines/libtorch/cpu/kernels.h"
#include "agent/worker/spec.h"

namespace trainbench::worker::libtorch {

// Makes the choices below as on another processor. Call it before any of them.
void PretendProcessor(const Processor& processor);

// Those with the widest vectors that ATen uses, or null if this processor can run none.
const CpuKernels* BestKernels();

// Whether oneDNN multiplies matrices much faster than the BLAS: MKL leaves AMD's AVX-512 unused.
bool BlasLagsBehind();

// Whether it has instructions for "bf16" or "fp16".
bool ProcessorComputes(const std::string& precision);

}  // namespace trainbench::worker::libtorch
