#include "agent/worker/precision.h"

#include "common/base/files.h"
#include "common/base/text.h"

namespace trainbench::worker {

void Gpu::Describe(Started& started) const {
  started.device_name = name;
  started.environment["compute_capability"] = Concat(major, ".", minor);
  started.environment["gpu_multiprocessors"] = Concat(multiprocessors);
  started.environment["gpu_memory_bytes"] = Concat(memory_bytes);
}

std::vector<std::string> DescribePrecision(const Spec& spec, bool native, bool recurrent,
                                           Started& started) {
  const Precision asked = spec.precision;
  const std::string hardware = Concat("this ", TraitsOf(spec.device).label);
  started.precision = spec.probe.double_precision ? "fp64" : Name(asked);
  if (spec.probe.double_precision) return {};
  if (spec.OnGpu() && (asked == Precision::kFp32 || asked == Precision::kTf32) &&
      Environment("NVIDIA_TF32_OVERRIDE") == "0") {
    started.precision = Name(Precision::kIeee);
    return {"NVIDIA_TF32_OVERRIDE=0 forbids TF32, so it computes in ieee; unset the variable"};
  }
  if (asked == Precision::kTf32 && !native) {
    started.precision = Name(Precision::kFp32);
    return {hardware + " has no TF32, so it computes in fp32; use --precision fp32"};
  }
  std::vector<std::string> warnings;
  if (IsHalf(asked) && !native) {
    warnings.push_back(hardware + " emulates " + Name(asked) +
                       ", which is often slower than fp32; use --precision fp32");
  }
  if (asked == Precision::kBf16 && spec.OnGpu() && recurrent) {
    started.precision = "bf16+fp16";
    warnings.emplace_back(
        "cuDNN computes recurrent layers in fp16 when asked for bf16, and without loss scaling; "
        "use --precision fp16");
  }
  return warnings;
}

}  // namespace trainbench::worker
