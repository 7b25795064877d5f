#pragma once

#include <bit>
#include <cstdint>
#include <utility>

#include "common/base/random.h"

namespace trainbench::worker {

// Returns the number at `place` in a shuffled order of 0 to count - 1, without storing that order.
// A Feistel network permutes the next power of four, and is applied until the result is in range.
inline int64_t ShuffledAt(const Random& random, int64_t count, int64_t place) {
  constexpr uint64_t kRounds = 6;
  const int half_bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(count)) + 1) / 2;
  const uint64_t half = uint64_t{1} << half_bits;
  uint64_t value = place;
  do {
    uint64_t left = value / half, right = value % half;
    for (uint64_t round = 0; round < kRounds; ++round) {
      left = std::exchange(right, left ^ random.Below(right * kRounds + round, half));
    }
    value = left * half + right;
  } while (std::cmp_greater_equal(value, count));
  return static_cast<int64_t>(value);
}

}  // namespace trainbench::worker
