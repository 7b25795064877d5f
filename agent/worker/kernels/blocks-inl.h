// Products of large matrices. A block of the right factor stays in the second cache, and a few rows
// of the left one in the first, while tiles of the result are summed in registers.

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
    if (!a.transposed && a.values.bf16 == std::is_same_v<Value, Half> &&
        block.depth.Count() % kInWord<Value> == 0) {
      if (!a.runs)
        return MultiplyRows(block, block.rows,
                            a.values + (block.rows.first * a.pitch + block.depth.first), a.pitch);
      if (a.runs->length >= kLine && a.runs->length % kInWord<Value> == 0)
        return MultiplyRuns(block);
    }
    const int64_t most = a.transposed ? std::min(kMostRows, kLeftBlock / pitch_) : 2 * kTileRows;
    InBlocks(block.rows, most, kTileRows, [&](Range rows) HWY_ATTR {
      PackLeft<Value>(a, rows, block.depth, left_, pitch_, spare_);
      MultiplyRows(block, rows, left_, pitch_ * kInWord<Value>);
    });
  }

  // The gradient of weights streams both of its factors from memory. Packing would wait for that,
  // so the next block's are fetched during this one's sums.
  void PlanAhead(const ProductPart& block) {
    if (!it_.a.transposed || it_.b.transposed) return;
    const Range next{block.depth.end,
                     std::min(part_.depth.end, block.depth.end + block.depth.Count())};
    stretches_[0] = StretchOf(it_.a, next, block.rows.Count());
    stretches_[1] = StretchOf(it_.b, next, block.columns.Count());
    const int64_t steps = DivideUp(block.rows.Count(), kTileRows) *
                          DivideUp(block.columns.Count(), kPanel) *
                          std::max<int64_t>(1, block.depth.Count() / kInWord<Value>);
    stretch_step_ = std::min<int64_t>(kLine * sizeof(float),
                                      DivideUp(stretches_[0].bytes + stretches_[1].bytes, steps));
  }

  // The left factor's rows start at `first`, and are `pitch` values apart.
  void MultiplyRows(const ProductPart& block, Range rows, Reals first, int64_t pitch) {
    Piece<Value> piece{.first = 0, .words = DivideUp(block.depth.Count(), kInWord<Value>)};
    for (int64_t row = rows.first; row < rows.end; row += kTileRows) {
      for (int r = 0; r < kTileRows; ++r)
        piece.rows[r] = static_cast<const Value*>(first.data) +
                        (std::min(row + r, rows.end - 1) - rows.first) * pitch;
      MultiplyPieces(block, {row, std::min(rows.end, row + kTileRows)}, {&piece, 1},
                     row + 2 * kTileRows <= rows.end ? kTileRows * pitch : 0);
    }
  }

  // Reads the left factor's runs where they lie, and skips those that are zeros in a whole tile.
  void MultiplyRuns(const ProductPart& block) {
    const Runs& runs = *it_.a.runs;
    const Range depth = block.depth;
    std::fill_n(left_, pitch_, 0.0F);
    const auto *zeros = reinterpret_cast<const Value*>(left_),
               *values = static_cast<const Value*>(it_.a.values.data);
    const int64_t period = depth.Count() > 0 ? runs.Period() : 1,
                  first_run = depth.first / runs.length;
    Piece<Value> pieces[kBlockDepth * kInWord<Value> / kLine + 1];
    for (int64_t row = block.rows.first; row < block.rows.end; row += kTileRows) {
      const Value* samples[kTileRows];
      const int64_t* starts[kTileRows];
      for (int r = 0; r < kTileRows; ++r) {
        const int64_t own = std::min(row + r, block.rows.end - 1);
        samples[r] = values + own / period * it_.a.pitch;
        starts[r] = runs.starts.data() + own % period * runs.per_row;
      }
      size_t count = 0;
      for (int64_t run = first_run, at = depth.first; at < depth.end; at = ++run * runs.length) {
        Piece<Value>& piece = pieces[count];
        piece.first = (at - depth.first) / kInWord<Value>;
        piece.words = (std::min(depth.end, (run + 1) * runs.length) - at) / kInWord<Value>;
        bool any = false;
        for (int r = 0; r < kTileRows; ++r) {
          const bool inside = starts[r][run] != Runs::kZeros;
          piece.rows[r] = inside ? samples[r] + starts[r][run] + (at - run * runs.length) : zeros;
          any = any || inside;
        }
        count += any;
      }
      MultiplyPieces(block, {row, std::min(block.rows.end, row + kTileRows)}, {pieces, count}, 0);
    }
  }

  // The left factor's next rows lie `distance` values further on.
  void MultiplyPieces(const ProductPart& block, Range rows, std::span<const Piece<Value>> pieces,
                      int64_t distance) {
    const Destination to = DestinationOf(block, rows);
    const int64_t words = DivideUp(block.depth.Count(), kInWord<Value>);
    for (int64_t column = 0; column < block.columns.Count(); column += kPanel) {
      Ahead ahead{reinterpret_cast<const char*>(right_), 0};
      if (Stretch& stretch = stretches_[stretches_[0].bytes > 0 ? 0 : 1]; stretch.bytes > 0) {
        ahead = {stretch.next, stretch_step_};
        stretch = {stretch.next + words * stretch_step_, stretch.bytes - words * stretch_step_};
      } else if (distance > 0) {
        // Few panels must each fetch several rows, which they can if those follow each other.
        const int64_t panels = DivideUp(block.columns.Count(), kPanel);
        const int64_t each =
            distance == kTileRows * block.depth.Count() ? DivideUp(kTileRows, panels) : 1;
        ahead = {reinterpret_cast<const char*>(pieces[0].rows[column / kPanel * each % kTileRows] +
                                               distance),
                 each * static_cast<int64_t>(sizeof(float))};
      }
      SumTile(pieces, right_ + column * words, ahead, to, column,
              std::min<int64_t>(kPanel, block.columns.Count() - column));
    }
  }

  Destination DestinationOf(const ProductPart& block, Range rows) const {
    const Matrix& c = it_.c;
    const bool first = block.depth.first == part_.depth.first,
               last = block.depth.end == part_.depth.end;
    Destination to{.rows = rows.Count(), .scale = it_.scale};
    if (it_.bias && block.depth.first == 0) to.bias = it_.bias + block.columns.first;
    const Reals origin = c.values + block.columns.first;
    for (int64_t r = 0, row = rows.first; row < rows.end; ++r, ++row) {
      const int64_t period = c.runs ? std::ssize(c.runs->starts) : 0;
      to.results[r] =
          origin + (c.runs ? row / period * c.pitch + c.runs->starts[row % period] : row * c.pitch);
    }
    if (first && last && !it_.adds) return to;
    for (int64_t r = 0, row = rows.first - block.rows.first; r < to.rows; ++r, ++row) {
      const Reals sums =
          sums_apart_ ? partial_ + row * Padded(block.columns.Count()) : to.results[r];
      to.addends[r] = !first ? sums : it_.adds ? to.results[r] : Reals();
      if (!last) to.results[r] = sums;
    }
    return to;
  }

  const Multiplication& it_;
  ProductPart part_;
  float *right_, *left_, *partial_, *spare_;
  int64_t pitch_ = 0;  // The words from one packed row of the left factor to the next.
  bool sums_apart_ = false;
  Stretch stretches_[2];
  int64_t stretch_step_ = 0;
};

inline void MultiplyPart(const Multiplication& it, const ProductPart& part, float* scratch) {
  if (it.bf16) return BlockedProduct<Half>(it, part, scratch).Run();
  BlockedProduct<float>(it, part, scratch).Run();
}
