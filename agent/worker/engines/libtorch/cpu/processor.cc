#include "agent/worker/engines/libtorch/cpu/processor.h"

#include <ATen/Context.h>
#include <ATen/Version.h>

namespace trainbench::worker::libtorch {

const CpuKernels* BestKernels() {
  static const CpuKernels* const best = at::get_cpu_capability() == "AVX512" ? &kKernels512
                                        : at::get_cpu_capability() == "AVX2" ? &kKernels256
                                                                             : nullptr;
  return best;
}

bool BlasLagsBehind() {
#ifdef __x86_64__
  return at::hasMKL() && at::hasMKLDNN() && __builtin_cpu_is("amd") &&
         at::get_cpu_capability() == "AVX512";
#else
  return false;
#endif
}

}  // namespace trainbench::worker::libtorch
