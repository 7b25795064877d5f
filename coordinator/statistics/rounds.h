#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "coordinator/statistics/statistics.h"

// Cases that take turns on the same hardware, as --repeat auto runs and compares them.
namespace trainbench::analysis {

inline constexpr uint32_t kFewestRounds = 10;
inline constexpr uint32_t kMostRounds = 30;

// One case's throughput in each round in which it succeeded.
using RoundRates = std::map<uint32_t, double>;

// Uses the ratios within the rounds that both have, so that drift between rounds cancels. Returns
// nothing if they share fewer than two.
std::optional<Estimate> PairedRatio(const RoundRates& rates, const RoundRates& baseline);

// Whether each of these rivals has run an even number of rounds, at least kFewestRounds, and the
// intervals of its throughput and of its speed-up over the first are within 2 %.
bool AreEnough(const std::vector<RoundRates>& rivals);

}  // namespace trainbench::analysis
