// What the kernels share: vectors, and sums of products that stay in registers.
#pragma once

#include <cstring>

#include "agent/worker/engines/libtorch/cpu/kernels.h"

namespace trainbench::worker::libtorch {
namespace {

constexpr int64_t kLanes = TRAINBENCH_BITS / 32;
constexpr bool kWide = kLanes == kTileWidth;  // Which also brings twice the registers.
using Floats = float __attribute__((vector_size(kLanes * sizeof(float))));
using Ints = int32_t __attribute__((vector_size(kLanes * sizeof(int32_t))));

template <typename Vector = Floats>
Vector Load(const void* from) {
  Vector values;
  std::memcpy(&values, from, sizeof(values));
  return values;
}

template <typename Vector>
void Store(void* to, Vector values) {
  std::memcpy(to, &values, sizeof(values));
}

// exp(x) is scale * (1 + excess), which keeps exp(x) - 1 exact near 0. For x within 87 of 0.
struct Exponential {
  explicit Exponential(Floats x) {
    constexpr float kRounder = 0x1.8p23F, kLn2High = 0.693359375F, kLn2Low = -2.12194440e-4F;
    const Floats power = (x * 1.44269504F + kRounder) - kRounder;
    const Floats rest = x - power * kLn2High - power * kLn2Low;
    Floats series = rest * (1.0F / 5040) + 1.0F / 720;
    series = (((series * rest + 1.0F / 120) * rest + 1.0F / 24) * rest + 1.0F / 6) * rest + 0.5F;
    const Ints bits = (__builtin_convertvector(power, Ints) + 127) << 23;
    scale = Load(&bits);
    excess = series * rest * rest + rest;
  }

  Floats scale;
  Floats excess;
};

// Where each row of a left factor is read.
template <int Rows>
struct Cursors {
  [[gnu::always_inline]] Cursors(const float* base, const int64_t* offsets) {
#pragma GCC unroll 9
    for (int r = 0; r < Rows; ++r) {
      rows[r] = base + offsets[r];
      asm("" : "+r"(rows[r]));  // Or GCC works each address out again before every product.
    }
  }

  const float* rows[Rows];
};

template <int Rows, int Vectors>
struct Tile {
  Floats sums[Rows][Vectors] = {};

  // Adds the outer product of a column and a row whose vectors are `gap` apart.
  [[gnu::always_inline]] void Add(const Cursors<Rows>& left, int64_t column, const float* row,
                                  int64_t gap = kLanes) {
    Floats right[Vectors];
#pragma GCC unroll 2
    for (int v = 0; v < Vectors; ++v) right[v] = Load(row + v * gap);
#pragma GCC unroll 9
    for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 2
      for (int v = 0; v < Vectors; ++v) sums[r][v] += left.rows[r][column] * right[v];
    }
  }

  // Calls visit(row, first column, sums).
  template <typename Visit>
  [[gnu::always_inline]] void ForEach(Visit visit) const {
#pragma GCC unroll 9
    for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 2
      for (int v = 0; v < Vectors; ++v) visit(r, v * kLanes, sums[r][v]);
    }
  }
};

// Covers `count` columns by calls of work<Vectors>(first).
template <typename Work>
void InPanels(int64_t count, Work work) {
  int64_t first = 0;
  for (; first + 2 * kLanes <= count; first += 2 * kLanes) work.template operator()<2>(first);
  if constexpr (kWide) {
    if (first < count) work.template operator()<1>(first);
  }
}

// Covers `count` rows in order by calls of work<Rows>(first), with the largest tiles that registers
// hold. A small last tile would wait for its own sums.
template <typename Work>
void InTiles(int64_t count, Work work) {
  int64_t first = 0;
  if constexpr (kWide) {
    for (; first + 9 <= count && (count - first) % 8 != 0; first += 9)
      work.template operator()<9>(first);
    for (; first + 8 <= count; first += 8) work.template operator()<8>(first);
  } else {
    for (; first + 6 <= count && first + 8 != count; first += 6) work.template operator()<6>(first);
  }
  for (; first + 4 <= count; first += 4) work.template operator()<4>(first);
  for (; first + 3 <= count; first += 3) work.template operator()<3>(first);
  for (; first < count; ++first) work.template operator()<1>(first);
}

// The element [i, k] is values[i * row + k * step].
struct LeftFactor {
  const float* values;
  int64_t row;
  int64_t step;
};

// The element [k, j] is values[k * step + j / kTileWidth * strip + j % kTileWidth].
struct RightFactor {
  const float* values;
  int64_t step;
  int64_t strip = kTileWidth;
};

// Calls finish(row, first column, sums) for all of a matrix product.
template <typename Finish>
void Multiply(int64_t rows, int64_t columns, int64_t depth, LeftFactor left, RightFactor right,
              Finish finish) {
  InPanels(columns, [&]<int Vectors>(int64_t column) {
    const float* panel = right.values + column / kTileWidth * right.strip;
    InTiles(rows, [&]<int Rows>(int64_t first) {
      int64_t offsets[Rows];
      for (int r = 0; r < Rows; ++r) offsets[r] = (first + r) * left.row;
      const Cursors<Rows> cursors(left.values, offsets);
      Tile<Rows, Vectors> tile;
      const float* row = panel;
      for (int64_t at = 0; at != depth * left.step; at += left.step, row += right.step) {
        tile.Add(cursors, at, row, kWide ? right.strip : kLanes);
      }
      tile.ForEach([&](int r, int64_t at, Floats sums) { finish(first + r, column + at, sums); });
    });
  });
}

[[gnu::noinline]] inline void Product(int64_t rows, int64_t columns, int64_t depth, LeftFactor left,
                                      RightFactor right, float* result, int64_t pitch) {
  Multiply(rows, columns, depth, left, right, [=](int64_t row, int64_t column, Floats sums) {
    Store(result + row * pitch + column, sums);
  });
}

}  // namespace
}  // namespace trainbench::worker::libtorch
