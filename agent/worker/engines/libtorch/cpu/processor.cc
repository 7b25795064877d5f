#include "agent/worker/engines/libtorch/cpu/processor.h"

#include <ATen/Context.h>
#include <ATen/Version.h>

#include <algorithm>
#include <fstream>

#include "common/base/text.h"

namespace trainbench::worker::libtorch {
namespace {

int RealVectorBits() {
  static const int bits = at::get_cpu_capability() == "AVX512" ? 512
                          : at::get_cpu_capability() == "AVX2" ? 256
                                                               : 128;
  return bits;
}

Processor Detect() {
  Processor processor{.vector_bits = RealVectorBits()};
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

const CpuKernels* BestKernels() {
  if (Current().vector_bits < 256 || RealVectorBits() < 256) return nullptr;
  if (Current().vector_bits == 256) return &kKernels256;
  return RealVectorBits() == 512 ? &kKernels512 : &kKernels512OnAvx2;
}

bool BlasLagsBehind() {
  return at::hasMKL() && at::hasMKLDNN() && Current().amd && Current().vector_bits == 512;
}

bool ProcessorComputes(const std::string& precision) {
  if (precision == "bf16") return HasAnyOf({"avx512_bf16", "amx_bf16", "bf16"});
  return precision == "fp16" && HasAnyOf({"avx512_fp16", "amx_fp16", "asimdhp"});
}

}  // namespace trainbench::worker::libtorch
