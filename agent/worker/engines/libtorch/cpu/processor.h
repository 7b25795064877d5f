#pragma once

#include "agent/worker/engines/libtorch/cpu/kernels.h"

namespace trainbench::worker::libtorch {

// Those with the widest vectors that ATen uses, or null if this processor can run none.
const CpuKernels* BestKernels();

// Whether oneDNN multiplies matrices much faster than the BLAS: MKL leaves AMD's AVX-512 unused.
bool BlasLagsBehind();

}  // namespace trainbench::worker::libtorch
