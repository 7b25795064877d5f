// One tile of a large product: its sums in registers, and their way to the result.

inline constexpr int kTileRows = MostRows(kPanel);

// Some steps of a tile's depth, along which each row of the left factor is in one piece.
template <typename Value>
struct Piece {
  const Value* rows[kTileRows];
  int64_t first, words;  // They count within the block of the right factor.
};

// What becomes of the sums in some rows of the result. The arrays start at the block's first
// column.
struct Destination {
  int64_t rows = 0;
  Reals addends[kTileRows];  // Optional.
  Reals results[kTileRows];
  float scale = 1;
  const float* bias = nullptr;  // Optional.
};

// Memory that is fetched while a tile is summed, so many bytes further at each step.
struct Ahead {
  const char* next;
  int64_t step;
};

// It is for tiles at the result's edges.
HWY_NOINLINE void StorePartly(const float* sums, const Destination& to, int64_t column,
                              int64_t columns) {
  for (int64_t r = 0; r < to.rows; ++r, sums += kPanel) {
    const Reals addend = to.addends[r] + column, result = to.results[r] + column;
    ForLanes(columns, [&](auto at) HWY_ATTR {
      const Vector value = hn::MulAdd(Get(sums + at.first), All(to.scale),
                                      to.bias ? at.Read(to.bias + column) : Zeros());
      at.Write(addend ? hn::Add(value, at.Read(addend)) : value, result);
    });
  }
}

HWY_INLINE void StoreWhole(Tile<kTileRows, kPanel>& tile, const Destination& to, int64_t column) {
  if (to.scale != 1 || to.bias) {
    tile.ForEach([&](int /*r*/, int at, Vector& sum) HWY_ATTR {
      sum = hn::MulAdd(sum, All(to.scale), to.bias ? Get(to.bias + column + at) : Zeros());
    });
  }
  if (to.addends[0]) {
    WithTypeOf(to.addends[0], [&](auto type) HWY_ATTR TRAINBENCH_INLINE {
      tile.ForEach([&](int r, int at, Vector& sum)
                       HWY_ATTR { sum = hn::Add(sum, Read(type(to.addends[r]), column + at)); });
    });
  }
  Reals results[kTileRows];  // No store can change a copy.
  std::copy_n(to.results, kTileRows, results);
  WithTypeOf(results[0], [&](auto type) HWY_ATTR TRAINBENCH_INLINE {
    tile.ForEach([&](int r, int at, Vector sum)
                     HWY_ATTR { Write(sum, type(results[r]), column + at); });
  });
}

// `b` is the panel of the right factor that starts at `column`.
template <typename Value, int kColumns = kPanel>
HWY_NOINLINE void SumTile(std::span<const Piece<Value>> pieces, const float* b, Ahead ahead,
                          const Destination& to, int64_t column, int64_t columns) {
  if constexpr (kColumns > kLine) {
    if (columns <= kColumns - kLine)
      return SumTile<Value, kColumns - kLine>(pieces, b, ahead, to, column, columns);
  }
  const int64_t size = to.results[0].bf16 ? sizeof(Half) : sizeof(float);
  for (int64_t r = 0; r < to.rows; ++r) {
    const char* const result = static_cast<const char*>(to.results[r].data) + column * size;
    TRAINBENCH_UNROLL
    for (int at = 0; at < kColumns; at += kLine) __builtin_prefetch(result + at * size, 1);
  }
  Tile<kTileRows, kColumns> tile;
  for (const Piece<Value>& piece : pieces) {
    const Value* a[kTileRows];
    std::copy_n(piece.rows, kTileRows, a);
    const float* right = b + piece.first * kPanel;
    for (int64_t at = 0, end = piece.words * kInWord<Value>; at < end;
         at += kInWord<Value>, right += kPanel) {
      tile.Add(a, at, right);
      __builtin_prefetch(ahead.next, 0, 2);
      ahead.next += ahead.step;
    }
  }
  if constexpr (kColumns == kPanel) {
    if (to.rows == kTileRows && columns == kPanel) return StoreWhole(tile, to, column);
  }
  alignas(64) float sums[kTileRows * kPanel];
  tile.Store(sums, kPanel);
  StorePartly(sums, to, column, columns);
}
