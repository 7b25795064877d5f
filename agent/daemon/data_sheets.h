// What GPUs can multiply at best, as their maker states it.
#pragma once

#include <optional>
#include <string_view>

namespace trainbench::agent {

// Returns the dense FLOP/s, with sums in fp32, of the GPU that its driver names so. `type` is
// "fp32", "tf32", "bf16", "fp16" or "fp8". Only whole names match, since laptop parts, MIG
// instances and virtual GPUs are named after cards that are faster than they.
std::optional<double> DataSheetPeak(std::string_view gpu_name, std::string_view type);

}  // namespace trainbench::agent
