// Dense and sparse matrix products, and the transposition that they need.

inline constexpr int kPanel = kWide ? 64 : kLine;
inline constexpr int kNarrowPanel = kWide ? 32 : kLine;
inline constexpr int kStrip = std::max<int>(4 * kTileLanes, kLine);

// Returns the rows of the largest tile of sums that the registers hold beside its operands.
constexpr int MostRows(int columns) {
  const int registers = kWide || HWY_ARCH_ARM_A64 ? 32 : 16, vectors = columns / kTileLanes;
  return std::clamp((registers - vectors - 1) / vectors, 1, 8);
}

// Computes `tiles` tiles of kRows rows, from `row` on. A kPitch above 0 is the product's a_row.
// If the Value is Half, each float of both factors stands for a pair.
template <int kRows, int kColumns, int kPitch = 0, typename Value = float>
HWY_NOINLINE void MultiplyTiles(const Product& p, int64_t row, int64_t tiles) {
  const int64_t a_step = p.a_step, b_step = p.b_step;
  for (; tiles > 0; --tiles, row += kRows) {
    const Value* a[kRows];
    TRAINBENCH_UNROLL
    for (int r = 0; r < kRows; ++r) {
      a[r] = reinterpret_cast<const Value*>(
          kPitch > 0 ? p.a + row * kPitch + r * kPitch
                     : p.a + (p.a_rows ? p.a_rows[row + r] : (row + r) * p.a_row));
    }
    Tile<kRows, kColumns> tile(p.bias);
    for (const Segment& segment : p.segments) {
      const float* b = p.b + segment.b;
      int64_t at = segment.a;
      const int64_t end = at + segment.depth * a_step;
      do {
        tile.Add(a, at * kInWord<Value>, b);
        b += b_step;
        at += a_step;
      } while (at != end);
    }
    if (p.addend) {
      tile.ForEachAt(p.addend + row * p.c_row, p.c_row,
                     [](Vector& sum, const float* addend)
                         HWY_ATTR { sum = hn::Add(sum, Get(addend)); });
    }
    if (p.relu) tile.ForEach([](int, int, Vector& sum) HWY_ATTR { sum = Relu(sum); });
    tile.Store(p.c + row * p.c_row, p.c_row);
  }
}

template <int kColumns, int kRows = MostRows(kColumns)>
HWY_INLINE void MultiplyTilesOf(int64_t rows, const Product& p, int64_t row, int64_t tiles) {
  if (rows == kRows) return MultiplyTiles<kRows, kColumns>(p, row, tiles);
  if constexpr (kRows > 1) MultiplyTilesOf<kColumns, kRows - 1>(rows, p, row, tiles);
}

// With one vector of columns, each product loads a value of a, and finding those limits the speed.
// At a constant pitch one address serves all rows, so tiles can also be taller.
// Returns false if the product has none of these pitches, or does not divide into such tiles.
template <int kPitch, int... kOthers>
HWY_INLINE bool MultiplyTallTiles(const Product& p) {
  constexpr int kRows = 16;
  if (p.a_row == kPitch && !p.a_rows && p.rows % kRows == 0) {
    MultiplyTiles<kRows, kLine, kPitch>(p, 0, p.rows / kRows);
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
  if constexpr (kColumns == kTileLanes) {
    // Grey images, colour images and narrow layers have these pitches.
    if (MultiplyTallTiles<1, 3, kLine, 2 * kLine, 4 * kLine>(p)) return;
  }
  const int64_t tiles = DivideUp(p.rows, MostRows(kColumns));
  const int64_t rows = p.rows / tiles, larger = p.rows % tiles;
  if (larger > 0) MultiplyTilesOf<kColumns>(rows + 1, p, 0, larger);
  MultiplyTilesOf<kColumns>(rows, p, larger * (rows + 1), tiles - larger);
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

// The element [m, k] is values[m * row + k * step].
struct LeftFactor {
  const float* values;
  int64_t row, step;
};

// The element [k, n] is values[k * step + n]. Without a step, Pack() has laid the values out.
struct RightFactor {
  const float* values;
  int64_t step = 0;
};

// Multiplies matrices of any depth and any number of panels. `p` says what becomes of the sums.
inline void MultiplyMatrices(int64_t rows, int64_t columns, int64_t depth, LeftFactor a,
                             RightFactor b, Product p) {
  const Segment whole{.depth = depth};
  p.rows = rows;
  p.segments = {&whole, 1};
  p.a = a.values;
  p.a_row = a.row;
  p.a_step = a.step;
  for (int64_t first = 0; first < columns; first += p.columns) {
    p.columns = std::min<int64_t>(kNarrowPanel, columns - first);
    p.b = b.values + (b.step > 0 ? first : first * depth);
    p.b_step = b.step > 0 ? b.step : p.columns;
    MultiplyRows<kNarrowPanel>(p);
    p.c += p.columns;
    if (p.addend) p.addend += p.columns;
    if (p.bias) p.bias += p.columns;
  }
}

// Two rows at once give the processor enough independent sums.
template <int kVectors = kStrip / kLanes>
void MultiplySparse(const SparseProduct& p) {
  if constexpr (kVectors > 1) {
    if (p.columns <= (kVectors - 1) * kLanes) return MultiplySparse<kVectors - 1>(p);
  }
  const float* const x = p.x;
  const float* weights = p.weights;
  const uint16_t* offsets = p.offsets;
  for (const RowPair pair : p.pairs) {
    float* const y[2] = {p.y + pair.first * kStrip, p.y + pair.second * kStrip};
    Tile<2, kVectors * kLanes> tile;
    const float* const end = weights + 2 * pair.entries;
    do {
      TRAINBENCH_UNROLL
      for (int r = 0; r < 2; ++r) {
        const Vector weight = All(*weights++);
        const float* row = x + *offsets++;
        TRAINBENCH_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          tile.sums[r][v] = hn::MulAdd(weight, Get(row + v * kLanes), tile.sums[r][v]);
        }
      }
    } while (weights != end);
    tile.ForEach([&](int r, int column, Vector sum) HWY_ATTR { AddTo(sum, y[r] + column); });
  }
}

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

// Whole rows of a matrix would share a few sets of the cache, and push each other out.
inline void Pack(const float* b, int64_t depth, int64_t columns, bool transposed, float* packed) {
  for (int64_t first = 0; first < columns; first += kNarrowPanel) {
    const int64_t width = std::min<int64_t>(kNarrowPanel, columns - first);
    float* const panel = packed + first * depth;
    if (transposed) {
      Transpose(b + first * depth, {width, depth, depth}, panel, width);
      continue;
    }
    for (int64_t k = 0; k < depth; ++k) {
      std::copy_n(b + k * columns + first, width, panel + k * width);
    }
  }
}
