// Sets each case against the baseline of its work.
#pragma once

#include "coordinator/client/analysis/cases.h"

namespace trainbench::analysis {

enum class Verdict : uint8_t {
  kBaseline,
  kFaster,
  kSlower,
  kNoClearDifference,
  kNoInterval,
  kAccuracyNotReached,
  kBaselineNotReached
};

// How one case compares. A case without a good run has no baseline and no verdict.
struct Comparison {
  const CaseRow* baseline = nullptr;
  std::optional<Verdict> verdict;
  bool paired = false;  // The interval is from ratios within rounds, and not Welch's.
  std::optional<Estimate> speedup;
  std::optional<double> scaling_efficiency;
  std::optional<double> exposed_communication, latency_p50, latency_p99, time_to_accuracy;
  std::optional<double> read_bytes_per_s, small_writes_per_s, small_reads_per_s;
};

struct ComparedCases {
  CaseList cases;
  std::vector<Comparison> comparisons;  // There is one for each case.

  const Comparison& operator[](const CaseRow* row) const { return comparisons[row - cases[0]]; }
  Comparison& operator[](const CaseRow* row) { return comparisons[row - cases[0]]; }
};

// A work's baseline is the case that `baseline` names (by its id, or as "c2"), or else the first
// with the fewest ranks. Cases that seek an accuracy are compared by their time to it. `cases` must
// outlive the result. Throws InputError if `baseline` names no measured case.
ComparedCases Compare(const std::vector<CaseRow>& cases,
                      const std::vector<store::MetricRow>& metrics, const RunList& runs,
                      const std::string& baseline = "");

}  // namespace trainbench::analysis
