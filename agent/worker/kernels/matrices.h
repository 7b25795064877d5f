// Describes a product of matrices of any size, layout and type.
#pragma once

#include <vector>

#include "agent/worker/kernels/reals.h"
#include "agent/worker/kernels/thread_pool.h"

namespace trainbench::worker {

// Says where the rows of a matrix lie, if each is made of runs of values from several places. So a
// convolution's windows are a matrix, and yet never copied out whole.
struct Runs {
  static constexpr int64_t kZeros = -1;

  int64_t Period() const { return std::ssize(starts) / per_row; }

  int64_t per_row = 1;
  int64_t length = 0;
  std::vector<int64_t> starts;  // [Period(), per_row]. Each is an offset, or kZeros.
};

struct Matrix {
  Matrix Transposed() const { return {values, pitch, runs, !transposed}; }

  Reals values;
  // The distance between stored rows, or with `runs` between the periods in which those repeat.
  int64_t pitch = 0;
  const Runs* runs = nullptr;
  bool transposed = false;  // Its stored rows are its columns.
};

// c = scale * a * b + bias, where a is [rows, depth] and b is [depth, columns]. All sizes are any.
struct Multiplication {
  int64_t rows = 0, columns = 0, depth = 0;
  Matrix a, b;
  Matrix c;                     // It is not transposed, and each of its rows is one run.
  bool bf16 = false;            // The factors are rounded to bfloat16. Sums are always floats.
  bool adds = false;            // The result is added to c.
  const float* bias = nullptr;  // Optional.
  float scale = 1;
};

// The part of a Multiplication that one thread does. The depth starts at an even number.
struct ProductPart {
  Range rows, columns, depth;
};

// A thread copies its factors into blocks, which together stay in a cache of 1 MiB. Sizes are in
// words, which hold one float or two bfloat16.
inline constexpr int64_t kBlockDepth = 512, kLeftBlock = 48 << 10, kRightBlock = 128 << 10;
inline constexpr int64_t kBlockColumns = 1024;
// A result in bfloat16 is summed in so many floats at a time.
inline constexpr int64_t kPartialSums = 288 << 10;
inline constexpr int64_t kProductScratch = 512 << 10;

}  // namespace trainbench::worker
