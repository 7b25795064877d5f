// How tokens per second and model FLOPs utilisation are shown.
#pragma once

#include "coordinator/client/analysis/cases.h"

namespace trainbench::analysis {

// A rank has one GPU, or its own cores.
inline std::optional<double> TokensPerDevice(const CaseRow& row) {
  return row.tokens_per_s ? std::optional(*row.tokens_per_s / row.ranks) : std::nullopt;
}

inline bool HasSeveralRanks(const CaseList& cases) {
  return std::ranges::any_of(cases, [](const CaseRow* row) { return row->ranks > 1; });
}

inline std::string MfuText(double fraction) {
  return FormatFixed(100 * fraction, fraction < 0.001 ? 3 : 1) + " %";
}

// Says what the MFU of the cases is a share of, and why some that should have one do not.
Words MfuNotes(const CaseList& cases);

}  // namespace trainbench::analysis
