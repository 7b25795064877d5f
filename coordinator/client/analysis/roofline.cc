#include "coordinator/client/analysis/roofline.h"

#include <ranges>

namespace trainbench::analysis {
namespace {

// Matrix products use TF32 only on a GPU, and only when asked.
std::string ProductType(const std::string& precision, bool on_cpu) {
  return precision == "ieee" || (on_cpu && precision == "tf32") ? "fp32" : precision;
}

std::optional<double> Peak(const Record& run, const Records& ceilings, const std::string& workload,
                           const std::string& precision) {
  const bool on_cpu = run.Text("device") == "cpu";
  const auto same = [&](const Record& ceiling, const char* column) {
    return ceiling[column] == run[column];
  };
  std::optional<double> of_its_like;
  for (const Record& ceiling : std::views::reverse(ceilings)) {
    if (ceiling.Text("workload") != workload || !same(ceiling, "device") ||
        !(on_cpu ? same(ceiling, "cpu_model") && same(ceiling, "threads") && same(ceiling, "smt")
                 : same(ceiling, "device_name")) ||
        ProductType(ceiling.Text("requested_precision"), on_cpu) !=
            ProductType(precision, on_cpu)) {
      continue;
    }
    if (same(ceiling, "site") && same(ceiling, "node") && same(ceiling, "device_uuid")) {
      return ceiling.Find("value");
    }
    if (!of_its_like) of_its_like = ceiling.Find("value");
  }
  return of_its_like;
}

}  // namespace

Peaks PeaksFor(const Record& run, const Records& ceilings, double cudnn_share) {
  const std::string precision = run.Text("requested_precision");
  Peaks peaks{Peak(run, ceilings, "matmul", precision), Peak(run, ceilings, "memory", "")};
  if (run.Text("device") == "cuda" && precision == "fp32" && cudnn_share > 0) {
    const std::optional<double> fp32 = peaks.flops_per_s,
                                tf32 = Peak(run, ceilings, "matmul", "tf32");
    peaks.flops_per_s.reset();
    if (fp32 && tf32) peaks.flops_per_s = 1 / (cudnn_share / *tf32 + (1 - cudnn_share) / *fp32);
  }
  return peaks;
}

}  // namespace trainbench::analysis
