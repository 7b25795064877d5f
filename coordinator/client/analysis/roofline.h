#pragma once

#include <optional>

#include "coordinator/client/analysis/record.h"

namespace trainbench::analysis {

// What one rank's device can do at best, as the workloads matmul and memory measured it.
struct Peaks {
  std::optional<double> flops_per_s;
  std::optional<double> bytes_per_s;
};

// For a good run. `ceilings` are as store::Ceilings gives them, oldest first. The latest figure of
// the run's own device counts, or else that of its like: on a CPU, with as many threads.
// `cudnn_share` is that of its arithmetic which fp32 leaves to TF32 on a GPU.
Peaks PeaksFor(const Record& run, const Records& ceilings, double cudnn_share);

}  // namespace trainbench::analysis
