#pragma once

#include <gtest/gtest.h>

#include <ostream>
#include <vector>

#include "agent/worker/kernels/kernels.h"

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

}  // namespace trainbench::worker
