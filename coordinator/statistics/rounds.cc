#include "coordinator/statistics/rounds.h"

#include <algorithm>

namespace trainbench::analysis {
namespace {

bool IsNarrow(const std::optional<Estimate>& estimate) {
  return estimate && estimate->interval && estimate->interval->high <= 1.02 * estimate->value;
}

}  // namespace

std::optional<Estimate> PairedRatio(const RoundRates& rates, const RoundRates& baseline) {
  std::vector<double> ratios;
  for (const auto& [round, rate] : rates) {
    if (baseline.contains(round)) ratios.push_back(rate / baseline.at(round));
  }
  if (ratios.size() < 2) return std::nullopt;
  return Level(SummariseLogs(ratios));
}

bool AreEnough(const std::vector<RoundRates>& rivals) {
  return std::ranges::all_of(rivals, [&](const RoundRates& rates) {
    // Only after an even number has each gone first as often as last.
    if (rates.size() < kFewestRounds || rates.size() % 2 != 0) return false;
    std::vector<double> values;
    for (const auto& [round, rate] : rates) values.push_back(rate);
    return IsNarrow(Level(SummariseLogs(values))) && IsNarrow(PairedRatio(rates, rivals.front()));
  });
}

}  // namespace trainbench::analysis
