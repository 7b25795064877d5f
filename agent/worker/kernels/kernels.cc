// Highway compiles this file once for each instruction set.
#include "agent/worker/kernels/kernels.h"

#include "agent/worker/failure.h"
#include "common/base/files.h"
#include "common/base/text.h"

// One set for each vector width is enough, beside the one with bfloat16. Tiles need vectors of a
// known size.
#undef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS                                                                       \
  (HWY_AVX10_2 | HWY_AVX3_SPR | HWY_AVX3_DL | HWY_SSE4 | HWY_SSSE3 | HWY_ALL_SVE | HWY_NEON_BF16 | \
   HWY_RVV)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "agent/worker/kernels/kernels.cc"
#include <hwy/foreach_target.h>
// This must follow foreach_target.h.
#include "agent/worker/kernels/table-inl.h"

#if HWY_ONCE
namespace trainbench::worker {

HWY_EXPORT(Table);

Kernels ChooseKernels(int64_t most_bits) {
  Kernels chosen{};
  std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();  // The best comes first.
  // Highway keeps this set for AMD, but Intel's newer one includes it.
  if ((hwy::SupportedTargets() & HWY_AVX3_SPR) != 0 && (HWY_TARGETS & HWY_AVX3_ZEN4) != 0)
    targets.insert(targets.begin(), HWY_AVX3_ZEN4);
  for (const int64_t target : targets) {
    hwy::GetChosenTarget().Update(target);
    chosen = HWY_DYNAMIC_DISPATCH(Table)();
    if (chosen.bits <= most_bits) break;
  }
  return chosen;
}

Kernels AllowedKernels(int64_t most_bits) {
  const std::string text = Environment("TRAINBENCH_VECTOR_BITS").value_or("512");
  if (text != "128" && text != "256" && text != "512") {
    throw Failure(run::Reason::kUnsupported,
                  Concat("TRAINBENCH_VECTOR_BITS cannot be '", text, "'"),
                  "set it to 128, 256 or 512, or unset it");
  }
  return ChooseKernels(std::min<int64_t>(most_bits, std::stoi(text)));
}

}  // namespace trainbench::worker
#endif
