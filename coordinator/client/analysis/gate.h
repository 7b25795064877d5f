// Judges whether a campaign that was repeated after an upgrade has become slower.
#pragma once

#include "coordinator/client/analysis/cases.h"

namespace trainbench::analysis {

// The whole gate has only the first three.
enum class GateVerdict : uint8_t {
  kPass,
  kFail,
  kInconclusive,
  kOnlyBefore,
  kOnlyAfter,
  kNeither,
  kOtherWork
};
inline constexpr std::array kGateVerdictNames = {
    "pass",      "fail", "inconclusive", "only before", "only after", "measured on neither side",
    "other work"};
constexpr NameList Names(GateVerdict /*any*/) { return kGateVerdictNames; }

// One setting on one kind of hardware, or on one device of that kind.
struct GateRow {
  // One is null if only the other side has the setting.
  const CaseRow* before = nullptr;
  const CaseRow* after = nullptr;
  GateVerdict verdict = GateVerdict::kInconclusive;
  std::optional<int64_t> paired_devices;
  std::optional<Estimate> ratio;  // It is that of after over before.
  // It is set in the rows after a kind's own, one for each device that did worse than its kind.
  std::string device;
  bool pools_nodes = false;
};

struct Gate {
  GateVerdict verdict = GateVerdict::kInconclusive;
  std::vector<GateRow> rows;
  Words changes;  // They read "driver on KIND: 550 -> 580".
  // If the verdict is inconclusive, this is "cause; remedy".
  std::string why_inconclusive;
};

struct GateSide {
  std::vector<CaseRow> cases;
  std::vector<RunRow> runs;
  std::vector<store::EnvironmentRow> environment;
};

// A setting fails if its whole interval lies below 1 - `tolerance`, or if it no longer works. It
// passes if the whole interval lies above. That holds for each device too, and all that were
// measured before must have been measured again. The sides must outlive the result.
Gate JudgeUpgrade(const GateSide& before, const GateSide& after, double tolerance);

}  // namespace trainbench::analysis
