#pragma once

#include <string>

#include "coordinator/client/analysis/record.h"

// Whether a campaign repeated after an upgrade has become slower.
namespace trainbench::analysis {

struct Gate {
  // "pass", "fail" or "inconclusive".
  std::string verdict;
  // A row for each setting on each hardware kind, also if only one side has it: case_before,
  // case_after, what, paired_devices, ratio (after over before) with _low and _high, verdict.
  Table table;
  // "driver_version on KIND: 550 -> 580".
  Words changes;
};

struct GateSide {
  Table cases;
  Table runs;         // As store::GoodRuns gives them.
  Table environment;  // hardware, name, value.
};

// A setting fails if its whole interval lies below 1 - `tolerance`, or if it no longer works. It
// passes if the whole interval lies above.
Gate JudgeUpgrade(const GateSide& before, const GateSide& after, double tolerance);

}  // namespace trainbench::analysis
