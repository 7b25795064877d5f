#pragma once

#include <gtest/gtest.h>

#include <ostream>
#include <vector>

#include "agent/worker/kernels/team.h"

namespace trainbench::worker {

// Tests give each kernel arrays of exactly the size that it may touch, so that AddressSanitizer
// sees any access beyond them. References are computed in double precision.
using Values = std::vector<float>;
using Reference = std::vector<double>;

// Each test runs at every vector width that the machine has, and with the tiles of AVX-512.
using KernelTest = testing::TestWithParam<Kernels>;

Kernels KernelsWithWideTiles();

inline void PrintTo(const Kernels& kernels, std::ostream* out) { *out << kernels.name; }

// Returns values between -1 and 1, which differ from call to call and repeat from run to run.
Values RandomValues(int64_t count);

// Returns how many values a block spans. Its last row ends with its last column.
inline int64_t Extent(Block block) { return (block.rows - 1) * block.pitch + block.columns; }

inline Reference Widened(const Values& values) { return {values.begin(), values.end()}; }

// Whether each value is within tolerance * (1 + |wanted|), or a NaN where one is wanted.
testing::AssertionResult Near(const Values& values, const Reference& wanted,
                              double tolerance = 2e-5);

// Holds values as floats or as bfloat16. `exact` has them after any rounding.
struct Stored {
  Stored(Values values, bool is_bf16);

  Reals Data() { return bf16 ? Reals{halves.data(), true} : Reals{floats.data()}; }
  Values Read() const;
  testing::AssertionResult Holds(const Reference& wanted) const {
    return Near(Read(), wanted, bf16 ? 4e-3 : 2e-5);
  }

  Values floats;
  std::vector<uint16_t> halves;
  bool bf16;
  Reference exact;
};

// Returns random values that bfloat16 holds exactly, so that a product's rounding changes nothing.
inline Values NarrowValues(int64_t count) { return Stored(RandomValues(count), true).Read(); }

// Returns the gradient at x of the sum of f(x) * dy, by central differences.
Reference Gradient(const std::function<Reference(const Reference&)>& f, Reference x,
                   const Reference& dy);

// Its threads take turns on the calling one.
Team TeamInTurns(const Kernels& kernels, int threads);

}  // namespace trainbench::worker
