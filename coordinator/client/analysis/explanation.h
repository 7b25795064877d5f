// Finds where the time of a step goes, and what limits it.
#pragma once

#include "coordinator/client/analysis/cases.h"
#include "coordinator/store/warnings.h"

namespace trainbench::analysis {

enum class Phase : uint8_t { kInput, kForward, kBackward, kUpdate, kOwnCode, kCommunication };
inline constexpr std::array kPhaseNames = {"input",  "forward",  "backward",
                                           "update", "own_code", "communication"};
constexpr NameList Names(Phase /*any*/) { return kPhaseNames; }

enum class Limit : uint8_t {
  kThrottling,
  kInputWait,
  kBatching,
  kStraggler,
  kCommunication,
  kOptimizer,
  kOwnCode,
  kKernelLaunches,
  kFixedCosts,
  kMemory,
  kCompute,
  // These four say why no limit is named.
  kNoneNear,
  kNotCounted,
  kCeilingExceeded,
  kNoCeilings
};

// Below this share of a step, a phase is not worth naming.
inline constexpr double kSmallShare = 0.05;

inline std::optional<double> Over(std::optional<double> value, std::optional<double> base) {
  return value && base ? std::optional(*value / *base) : std::nullopt;
}

// What one rank's device can do at best, as the workloads matmul and memory measured it.
struct Peaks {
  std::optional<double> flops_per_s;
  std::optional<double> bytes_per_s;
  std::optional<double> seconds;  // The matmul was asked to run so long.
  bool is_that_of_mfu = false;    // No matmul was run, so the FLOP/s are the case's own peak.
};

// An operator with its seconds in a step, or a line that waits for the GPU with its count.
struct StepDetail {
  Text name, unit;
  double value = 0;
};

// A script's DataLoader. All counts are of one rank.
struct Loader {
  int64_t workers = 0;
  int64_t needed = 0;  // So many would keep up with the rest of a step.

  // The script itself takes one.
  int64_t NeededCores() const { return needed + 1; }
};

// The step of one case. Its rates are those of one rank.
struct Explanation {
  const CaseRow* row = nullptr;
  int64_t runs = 0;
  double step_s = 0;
  std::array<std::optional<double>, kPhaseNames.size()> shares;
  std::optional<double> input_wait, host_step_s, flops_per_s, bytes_per_s;
  Peaks peaks;
  // How many times it exceeds the peak FLOP/s that was measured, if that is too far to trust it.
  std::optional<double> excess;
  std::optional<Loader> loader;
  std::vector<StepDetail> operators, waits;  // The largest comes first.
  Limit limit = Limit::kNotCounted;
  // Only that limit has these.
  store::Throttling throttling;
  Straggler straggler;
  Text straggler_node;
  Text nodes;  // Those of all ranks, joined by commas.

  std::optional<double> Share(Phase phase) const { return shares[static_cast<size_t>(phase)]; }
  std::optional<double> ComputeUse() const { return Over(flops_per_s, peaks.flops_per_s); }
  std::optional<double> MemoryUse() const { return Over(bytes_per_s, peaks.bytes_per_s); }
  std::optional<double> FlopsPerByte() const { return Over(flops_per_s, bytes_per_s); }
  bool IsLimitKnown() const { return limit < Limit::kNoneNear; }
};

// Returns the precision of the ceiling that a case is held to. A script need not have asked for
// one.
run::Precision CeilingPrecision(const CaseRow& row);

// Explains each case of a model or a script that has some of the `runs`.
std::vector<Explanation> Explain(const std::map<Text, CaseList>& cases_by_id, const RunList& runs,
                                 const std::vector<store::RankRow>& ranks,
                                 const std::vector<store::CeilingRow>& ceilings,
                                 const std::vector<store::RunMetricRow>& details = {});

using ExplanationsByCase = std::map<const CaseRow*, const Explanation*>;
ExplanationsByCase ByCase(const std::vector<Explanation>& explained);

}  // namespace trainbench::analysis
