// Products of large matrices. A block of the right factor stays in the second cache, and a few rows
// of the left one in the first, while tiles of the result are summed in registers.

inline constexpr int kTileRows = MostRows(kPanel);

// Where the rows of one tile of the result lie.
struct TileRows {
  int64_t count = 0;
  Reals addends[kTileRows];  // Optional.
  Reals results[kTileRows];
};

// `ahead` is memory that the next tiles read, which arrives while this one is summed.
template <typename Value, int kColumns = kPanel>
HWY_NOINLINE void SumTile(const Value* const (&rows)[kTileRows], const float* b, int64_t words,
                          int64_t columns, const char* ahead, int64_t ahead_step, float* sums) {
  if constexpr (kColumns > kLine) {
    if (columns <= kColumns - kLine)
      return SumTile<Value, kColumns - kLine>(rows, b, words, columns, ahead, ahead_step, sums);
  }
  const Value* a[kTileRows];
  std::copy_n(rows, kTileRows, a);
  Tile<kTileRows, kColumns> tile;
  for (int64_t at = 0; at < words * kInWord<Value>; at += kInWord<Value>, b += kPanel) {
    tile.Add(a, at, b);
    __builtin_prefetch(ahead, 0, 2);
    ahead += ahead_step;
  }
  tile.Store(sums, kPanel);
}

HWY_INLINE void StoreTile(const float* sums, const TileRows& rows, int64_t column, int64_t columns,
                          float scale, const float* bias) {
  for (int64_t r = 0; r < rows.count; ++r, sums += kPanel) {
    const Reals addend = rows.addends[r] + column, result = rows.results[r] + column;
    ForLanes(columns, [&](auto at) HWY_ATTR {
      Vector value = hn::Mul(Get(sums + at.first), All(scale));
      if (bias) value = hn::Add(value, at.Read(bias));
      at.Write(addend ? hn::Add(value, at.Read(addend)) : value, result);
    });
  }
}

// Calls visit(part) for parts of about equal size, and once for an empty range.
template <typename Visit>
HWY_INLINE void InBlocks(Range whole, int64_t most, int64_t grain, Visit visit) {
  const int64_t parts = std::max<int64_t>(1, DivideUp(whole.Count(), most / grain * grain));
  for (int64_t i = 0; i < parts; ++i) {
    const Range part = PartOf(whole.Count(), i, parts, grain);
    visit(Range{whole.first + part.first, whole.first + part.end});
  }
}

// A stretch of memory that a later block packs.
struct Stretch {
  const char* next = nullptr;
  int64_t bytes = 0;
};

// Returns about where these stored rows lie, unless most of that is other columns than so many.
inline Stretch StretchOf(const Matrix& matrix, Range rows, int64_t columns) {
  if (!matrix.runs && 2 * columns < matrix.pitch) return {};
  const int64_t period = matrix.runs ? matrix.runs->Period() : 1;
  const auto at = [&](int64_t row) {
    return static_cast<const char*>((matrix.values + row * matrix.pitch / period).data);
  };
  return {at(rows.first), at(rows.end) - at(rows.first)};
}

template <typename Value>
class BlockedProduct {
 public:
  BlockedProduct(const Multiplication& it, const ProductPart& part, float* scratch)
      : it_(it),
        part_(part),
        right_(scratch),
        left_(right_ + kRightBlock),
        partial_(left_ + kLeftBlock),
        spare_(partial_ + kPartialSums) {}

  void Run() {
    constexpr int64_t kGrain = kLine * kInWord<Value>;
    // Transposing the left factor costs enough to prefer wide blocks, which repeat that less often.
    const int64_t wide = std::clamp(kRightBlock / 2 / Padded(part_.columns.Count()) / kLine * kLine,
                                    kBlockDepth / 4, kBlockDepth);
    const int64_t most_depth = (it_.a.transposed ? wide : kBlockDepth) * kInWord<Value>;
    const int64_t blocks = std::max<int64_t>(1, DivideUp(part_.depth.Count(), most_depth));
    const int64_t words =
        kLine * std::max<int64_t>(1, DivideUp(part_.depth.Count(), blocks * kGrain));
    pitch_ = words + kLine;
    sums_apart_ = it_.c.values.bf16 && blocks > 1;
    InBlocks(part_.columns, std::min(kBlockColumns, kRightBlock / words), kPanel,
             [&](Range columns) HWY_ATTR {
               const int64_t most = sums_apart_ ? kPartialSums / Padded(columns.Count())
                                                : part_.rows.Count() + kTileRows;
               InBlocks(part_.rows, most, kTileRows, [&](Range rows) HWY_ATTR {
                 InBlocks(part_.depth, most_depth, kGrain,
                          [&](Range depth) HWY_ATTR { Multiply({rows, columns, depth}); });
               });
             });
  }

 private:
  void Multiply(const ProductPart& block) {
    constexpr int64_t kMostRows = 288;
    const Matrix& a = it_.a;
    PackRight<Value>(it_.b, block.depth, block.columns, right_, spare_);
    PlanAhead(block);
    const bool in_place = !a.transposed && !a.runs &&
                          a.values.bf16 == std::is_same_v<Value, Half> &&
                          block.depth.Count() % kInWord<Value> == 0;
    const int64_t step = in_place ? a.pitch : pitch_ * kInWord<Value>;
    const int64_t most = a.transposed ? std::min(kMostRows, kLeftBlock / pitch_) : 2 * kTileRows;
    InBlocks(block.rows, in_place ? block.rows.Count() + kTileRows : most, kTileRows,
             [&](Range rows) HWY_ATTR {
               if (!in_place) PackLeft<Value>(a, rows, block.depth, left_, pitch_, spare_);
               const Reals first =
                   in_place ? a.values + (rows.first * a.pitch + block.depth.first) : left_;
               for (int64_t row = rows.first; row < rows.end; row += kTileRows) {
                 MultiplyRows(block, {row, std::min(rows.end, row + kTileRows)},
                              static_cast<const Value*>(first.data) + (row - rows.first) * step,
                              step, row + 2 * kTileRows <= rows.end);
               }
             });
  }

  // The gradient of weights streams both of its factors from memory. Packing would wait for that,
  // so the next block's are fetched during this one's sums.
  void PlanAhead(const ProductPart& block) {
    if (!it_.a.transposed || it_.b.transposed) return;
    const Range next{block.depth.end,
                     std::min(part_.depth.end, block.depth.end + block.depth.Count())};
    ahead_[0] = StretchOf(it_.a, next, block.rows.Count());
    ahead_[1] = StretchOf(it_.b, next, block.columns.Count());
    const int64_t steps = DivideUp(block.rows.Count(), kTileRows) *
                          DivideUp(block.columns.Count(), kPanel) *
                          std::max<int64_t>(1, block.depth.Count() / kInWord<Value>);
    ahead_step_ = std::min<int64_t>(kLine * sizeof(float),
                                    DivideUp(ahead_[0].bytes + ahead_[1].bytes, steps));
  }

  void MultiplyRows(const ProductPart& block, Range rows, const Value* first, int64_t step,
                    bool more_follow) {
    const TileRows places = PlacesOf(block, rows);
    const Value* a[kTileRows];
    for (int r = 0; r < kTileRows; ++r)
      a[r] = first + std::min<int64_t>(r, rows.Count() - 1) * step;
    const int64_t words = DivideUp(block.depth.Count(), kInWord<Value>);
    const float* bias = block.depth.first == 0 ? it_.bias : nullptr;
    alignas(64) float sums[kTileRows * kPanel];
    for (int64_t column = 0; column < block.columns.Count(); column += kPanel) {
      const int64_t columns = std::min<int64_t>(kPanel, block.columns.Count() - column);
      for (int64_t r = 0; r < places.count; ++r) {
        for (int64_t at = column; at < column + columns; at += kLine)
          __builtin_prefetch((places.results[r] + at).data, 1);
      }
      const float* b = right_ + column * words;
      if (Stretch& ahead = ahead_[ahead_[0].bytes > 0 ? 0 : 1]; ahead.bytes > 0) {
        SumTile<Value>(a, b, words, columns, ahead.next, ahead_step_, sums);
        ahead = {ahead.next + words * ahead_step_, ahead.bytes - words * ahead_step_};
      } else {
        const Value* next = a[column / kPanel % kTileRows] + (more_follow ? kTileRows * step : 0);
        SumTile<Value>(a, b, words, columns, reinterpret_cast<const char*>(next), sizeof(float),
                       sums);
      }
      StoreTile(sums, places, column, columns, it_.scale,
                bias ? bias + block.columns.first + column : nullptr);
    }
  }

  TileRows PlacesOf(const ProductPart& block, Range rows) const {
    const Matrix& c = it_.c;
    const bool first = block.depth.first == part_.depth.first,
               last = block.depth.end == part_.depth.end;
    TileRows places{rows.Count()};
    for (int64_t r = 0, row = rows.first; row < rows.end; ++r, ++row) {
      const int64_t period = c.runs ? std::ssize(c.runs->starts) : 1;
      const int64_t start =
          c.runs ? row / period * c.pitch + c.runs->starts[row % period] : row * c.pitch;
      const Reals result = c.values + (start + block.columns.first);
      const Reals sums = sums_apart_
                             ? partial_ + (row - block.rows.first) * Padded(block.columns.Count())
                             : result;
      places.addends[r] = !first ? sums : it_.adds ? result : Reals();
      places.results[r] = last ? result : sums;
    }
    return places;
  }

  const Multiplication& it_;
  ProductPart part_;
  float *right_, *left_, *partial_, *spare_;
  int64_t pitch_ = 0;  // The words from one packed row of the left factor to the next.
  bool sums_apart_ = false;
  Stretch ahead_[2];
  int64_t ahead_step_ = 0;
};

inline void MultiplyPart(const Multiplication& it, const ProductPart& part, float* scratch) {
  if (it.bf16) return BlockedProduct<Half>(it, part, scratch).Run();
  BlockedProduct<float>(it, part, scratch).Run();
}
