// Makes every choice that depends on the processor, from a few facts that a test may replace.
#pragma once

#include "agent/worker/kernels/kernels.h"
#include "agent/worker/spec.h"

namespace trainbench::worker::libtorch {

// Makes the choices below as on another processor. Call it before any of them.
void PretendProcessor(const Processor& processor);

// Returns the kernels for the widest vectors that ATen uses, within TRAINBENCH_VECTOR_BITS.
const Kernels& CpuKernels();

// Whether the fused kernels beat ATen's operators, which takes AVX2 or AVX-512.
bool FusedKernelsPay();

// Whether the BLAS multiplies matrices far below the processor's ability: MKL leaves AMD's AVX-512
// unused.
bool BlasLagsBehind();

// Whether our own products are the faster. On an AMD without AVX-512 they lead by only a few
// percent, which has been measured for language models alone.
bool OwnProductsPay(bool language_model);

// Whether it has instructions for bf16 or fp16.
bool ProcessorComputes(Precision precision);

}  // namespace trainbench::worker::libtorch
