// Dense and sparse matrix products, and the transposition that they need.
#if defined(TRAINBENCH_PRODUCTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TRAINBENCH_PRODUCTS_INL_H
#undef TRAINBENCH_PRODUCTS_INL_H
#else
#define TRAINBENCH_PRODUCTS_INL_H
#endif

#include "agent/worker/engines/native/kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace trainbench::worker::native::HWY_NAMESPACE {

inline constexpr int kPanel = kLanes == 16 ? 64 : kLine;
inline constexpr int kStrip = std::max<int>(4 * kLanes, kLine);

// The rows of the largest tile of sums that the registers hold beside its operands.
constexpr int MostRows(int vectors) {
  const int registers = kLanes == 16 || HWY_ARCH_ARM_A64 ? 32 : 16;
  return std::clamp((registers - vectors - 1) / vectors, 1, 8);
}

// Computes `tiles` tiles of kRows rows, from `row` on. A kPitch above 0 is the product's a_row.
template <int kRows, int kVectors, int kPitch = 0>
HWY_NOINLINE void MultiplyTiles(const Product& p, int64_t row, int64_t tiles) {
  const int64_t a_step = p.a_step, b_step = p.b_step;
  for (; tiles > 0; --tiles, row += kRows) {
    const float* a[kRows];
    Vector sums[kRows][kVectors];
    TRAINBENCH_UNROLL
    for (int r = 0; r < kRows; ++r) {
      a[r] = p.a + (kPitch > 0 ? row * kPitch : p.a_rows ? p.a_rows[row + r] : (row + r) * p.a_row);
      TRAINBENCH_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[r][v] = p.bias ? Get(p.bias + v * kLanes) : Zeros();
    }
    for (const Segment& segment : p.segments) {
      const float* b = p.b + segment.b;
      int64_t at = segment.a;
      const int64_t end = at + segment.depth * a_step;
      do {
        Vector right[kVectors];
        TRAINBENCH_UNROLL
        for (int v = 0; v < kVectors; ++v) right[v] = Get(b + v * kLanes);
        TRAINBENCH_UNROLL
        for (int r = 0; r < kRows; ++r) {
          const Vector left = All(kPitch > 0 ? a[0][at + r * kPitch] : a[r][at]);
          TRAINBENCH_UNROLL
          for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::MulAdd(left, right[v], sums[r][v]);
        }
        b += b_step;
        at += a_step;
      } while (at != end);
    }
    const int64_t c_row = p.c_row;
    if (p.addend) {
      const float* addend = p.addend + row * c_row;
      TRAINBENCH_UNROLL
      for (int r = 0; r < kRows; ++r, addend += c_row) {
        TRAINBENCH_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          sums[r][v] = hn::Add(sums[r][v], Get(addend + v * kLanes));
        }
      }
    }
    if (p.relu) {
      TRAINBENCH_UNROLL
      for (int r = 0; r < kRows; ++r) {
        TRAINBENCH_UNROLL
        for (int v = 0; v < kVectors; ++v) sums[r][v] = Relu(sums[r][v]);
      }
    }
    float* c = p.c + row * c_row;
    TRAINBENCH_UNROLL
    for (int r = 0; r < kRows; ++r, c += c_row) {
      TRAINBENCH_UNROLL
      for (int v = 0; v < kVectors; ++v) Put(sums[r][v], c + v * kLanes);
    }
  }
}

template <int kVectors, int kRows = MostRows(kVectors)>
HWY_INLINE void MultiplyTilesOf(int64_t rows, const Product& p, int64_t row, int64_t tiles) {
  if (rows == kRows) return MultiplyTiles<kRows, kVectors>(p, row, tiles);
  if constexpr (kRows > 1) MultiplyTilesOf<kVectors, kRows - 1>(rows, p, row, tiles);
}

// With one vector of columns, each product loads a value of a, and finding those limits the speed.
// At a constant pitch one address serves all rows, so tiles can also be taller.
// False if the product has none of these pitches, or does not divide into such tiles.
template <int kPitch, int... kOthers>
HWY_INLINE bool MultiplyTallTiles(const Product& p) {
  constexpr int kRows = 16;
  if (p.a_row == kPitch && !p.a_rows && p.rows % kRows == 0) {
    MultiplyTiles<kRows, 1, kPitch>(p, 0, p.rows / kRows);
    return true;
  }
  if constexpr (sizeof...(kOthers) > 0) return MultiplyTallTiles<kOthers...>(p);
  return false;
}

// Tiles differ by at most one row, since a small last one would wait for its own sums.
template <int kColumns = kPanel>
void MultiplyRows(const Product& p) {
  if constexpr (kColumns > kLine) {
    if (p.columns < kColumns) return MultiplyRows<kColumns - kLine>(p);
  }
  constexpr int kVectors = kColumns / kLanes;
  if constexpr (kVectors == 1) {
    // Of grey and colour images, and of narrow layers.
    if (MultiplyTallTiles<1, 3, kLine, 2 * kLine, 4 * kLine>(p)) return;
  }
  const int64_t tiles = DivideUp(p.rows, MostRows(kVectors));
  const int64_t rows = p.rows / tiles, larger = p.rows % tiles;
  if (larger > 0) MultiplyTilesOf<kVectors>(rows + 1, p, 0, larger);
  MultiplyTilesOf<kVectors>(rows, p, larger * (rows + 1), tiles - larger);
}

inline void Multiply(const Product& product) {
  const int64_t most_depth = kMostDepth * 64 / std::max<int64_t>(product.columns, 32);
  Product part = product;
  std::span<const Segment> left = product.segments;
  do {
    size_t count = 0;
    for (int64_t depth = 0; count < left.size() && (depth += left[count].depth) <= most_depth;) {
      ++count;
    }
    part.segments = left.first(count);
    left = left.subspan(count);
    part.relu = product.relu && left.empty();
    MultiplyRows(part);
    part.addend = part.c;
    part.bias = nullptr;
  } while (!left.empty());
}

// Two rows at once give the processor enough independent sums.
template <int kVectors = kStrip / kLanes>
void MultiplySparsePairs(const SparseProduct& p) {
  if constexpr (kVectors > 1) {
    if (p.columns <= (kVectors - 1) * kLanes) return MultiplySparsePairs<kVectors - 1>(p);
  }
  const float* const x = p.x;
  const float* weights = p.weights;
  const uint16_t* offsets = p.offsets;
  for (const RowPair pair : p.pairs) {
    float* const y[2] = {p.y + pair.first * kStrip, p.y + pair.second * kStrip};
    Vector sums[2][kVectors];
    TRAINBENCH_UNROLL
    for (int v = 0; v < kVectors; ++v) sums[0][v] = sums[1][v] = Zeros();
    const float* const end = weights + 2 * pair.entries;
    do {
      TRAINBENCH_UNROLL
      for (int r = 0; r < 2; ++r) {
        const Vector weight = All(*weights++);
        const float* row = x + *offsets++;
        TRAINBENCH_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          sums[r][v] = hn::MulAdd(weight, Get(row + v * kLanes), sums[r][v]);
        }
      }
    } while (weights != end);
    TRAINBENCH_UNROLL
    for (int r = 0; r < 2; ++r) {
      TRAINBENCH_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        Put(hn::Add(sums[r][v], Get(y[r] + v * kLanes)), y[r] + v * kLanes);
      }
    }
  }
}

inline void MultiplySparse(const SparseProduct& product) { MultiplySparsePairs(product); }

HWY_INLINE void TransposeSquare([[maybe_unused]] Vector (&rows)[kLanes]) {
#if HWY_TARGET != HWY_SCALAR
  TRAINBENCH_UNROLL
  for (int round = 0; round < std::countr_zero(unsigned{kLanes}); ++round) {
    Vector mixed[kLanes];
    TRAINBENCH_UNROLL
    for (int i = 0; i < kLanes / 2; ++i) {
      mixed[2 * i] = hn::InterleaveWholeLower(Tag(), rows[i], rows[i + kLanes / 2]);
      mixed[2 * i + 1] = hn::InterleaveWholeUpper(Tag(), rows[i], rows[i + kLanes / 2]);
    }
    TRAINBENCH_UNROLL
    for (int i = 0; i < kLanes; ++i) rows[i] = mixed[i];
  }
#endif
}

inline void Transpose(const float* from, Block block, float* to, int64_t to_pitch) {
  for (int64_t row = 0; row < Padded(block.rows); row += kLanes) {
    for (int64_t column = 0; column < block.columns; column += kLanes) {
      Vector square[kLanes];
      TRAINBENCH_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        square[i] = row + i < block.rows ? Get(from + (row + i) * block.pitch + column) : Zeros();
      }
      TransposeSquare(square);
      TRAINBENCH_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        if (column + i < block.columns) Put(square[i], to + (column + i) * to_pitch + row);
      }
    }
  }
}

}  // namespace trainbench::worker::native::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
