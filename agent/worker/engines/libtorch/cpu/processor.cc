#include "agent/worker/engines/libtorch/cpu/processor.h"

#include <ATen/Context.h>
#include <ATen/Version.h>

#include <algorithm>
#include <fstream>

#include "common/base/text.h"

namespace trainbench::worker::libtorch {
namespace {

Processor Detect() {
  const std::string capability = at::get_cpu_capability();
  Processor processor{.vector_bits = capability == "AVX512" ? 512
                                     : capability == "AVX2" ? 256
                                                            : 128};
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; processor.flags.empty() && std::getline(info, line);) {
    if (line.starts_with("vendor_id")) processor.amd = line.ends_with("AuthenticAMD");
    if (line.starts_with("flags") || line.starts_with("Features")) {
      processor.flags = Split(line, ' ');
    }
  }
  return processor;
}

Processor& Current() {
  static Processor processor = Detect();
  return processor;
}

bool HasAnyOf(const Words& flags) {
  return std::ranges::find_first_of(Current().flags, flags) != Current().flags.end();
}

}  // namespace

void PretendProcessor(const Processor& processor) { Current() = processor; }

const Kernels& CpuKernels() {
  static const Kernels kernels = AllowedKernels(Current().vector_bits);
  return kernels;
}

bool FusedKernelsPay() { return CpuKernels().bits >= 256; }

bool BlasLagsBehind() {
  return at::hasMKL() && at::hasMKLDNN() && Current().amd && Current().vector_bits == 512;
}

bool OwnProductsPay(bool language_model) {
  return BlasLagsBehind() || (language_model && at::hasMKL() && Current().amd);
}

bool ProcessorComputes(Precision precision) {
  if (precision == Precision::kBf16) return HasAnyOf({"avx512_bf16", "amx_bf16", "bf16"});
  return precision == Precision::kFp16 && HasAnyOf({"avx512_fp16", "amx_fp16", "asimdhp"});
}

}  // namespace trainbench::worker::libtorch
