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
  const std::string& asked = spec.precision;
  const std::string hardware = spec.OnCuda() ? "this GPU" : "this CPU";
  started.precision = spec.test.double_precision ? "fp64" : asked;
  if (spec.test.double_precision) return {};
  if (spec.OnCuda() && (asked == "fp32" || asked == "tf32") &&
      Environment("NVIDIA_TF32_OVERRIDE") == "0") {
    started.precision = "ieee";
    return {"NVIDIA_TF32_OVERRIDE=0 forbids TF32, so it computes in ieee; unset the variable"};
  }
  if (asked == "tf32" && !native) {
    started.precision = "fp32";
    return {hardware + " has no TF32, so it computes in fp32; use --precision fp32"};
  }
  std::vector<std::string> warnings;
  if ((asked == "bf16" || asked == "fp16") && !native) {
    warnings.push_back(hardware + " emulates " + asked +
                       ", which is often slower than fp32; use --precision fp32");
  }
  if (asked == "bf16" && spec.OnCuda() && recurrent) {
    started.precision = "bf16+fp16";
    warnings.emplace_back(
        "cuDNN computes recurrent layers in fp16 when asked for bf16, and without loss scaling; "
        "use --precision fp16");
  }
  return warnings;
}

}  // namespace trainbench::worker
