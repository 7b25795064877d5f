// Copies parts of matrices into the blocks that products read. A Value is float or Half.

template <typename Value>
HWY_INLINE Reals AsReals(float* words) {
  return {words, std::is_same_v<Value, Half>};
}

HWY_INLINE void Convert(Reals from, int64_t count, Reals to) {
  if (from.bf16 && to.bf16) {  // They move as words, twice as many to a vector.
    const auto* source = static_cast<const float*>(from.data);
    const int64_t words = count / (2 * kLanes) * kLanes;
    for (int64_t i = 0; i < words; i += kLanes)
      Put(Get(source + i), static_cast<float*>(to.data) + i);
    from = from + 2 * words;
    to = to + 2 * words;
    count -= 2 * words;
  }
  ForLanes(count, [&](auto at) HWY_ATTR { at.Write(at.Read(from), to); });
}

HWY_INLINE void Clear(Reals to, int64_t count) {
  ForLanes(count, [&](auto at) HWY_ATTR { at.Write(Zeros(), to); });
}

// Copies some columns of one stored row.
inline void FetchRow(const Matrix& matrix, int64_t row, Range columns, Reals to) {
  if (columns.Count() == 0) return;
  if (!matrix.runs)
    return Convert(matrix.values + (row * matrix.pitch + columns.first), columns.Count(), to);
  const Runs& runs = *matrix.runs;
  const int64_t period = runs.Period(), length = runs.length;
  const Reals from = matrix.values + row / period * matrix.pitch;
  const int64_t* start = &runs.starts[row % period * runs.per_row + columns.first / length];
  for (int64_t left = columns.Count(), skip = columns.first % length; left > 0; skip = 0, ++start) {
    const int64_t count = std::min(left, length - skip);
    if (*start == Runs::kZeros) {
      Clear(to, count);
    } else {
      Convert(from + (*start + skip), count, to);
    }
    to = to + count;
    left -= count;
  }
}

// The processor does not foresee the next of many short rows.
HWY_INLINE void PrefetchRow(const Matrix& matrix, int64_t row, Range columns) {
  if (matrix.runs) return;
  const Reals first = matrix.values + (row * matrix.pitch + columns.first);
  const int64_t step = first.bf16 ? 2 * kLine : kLine;
  for (int64_t at = 0; at < columns.Count(); at += step)
    __builtin_prefetch((first + at).data, 0, 2);
}

// Copies stored rows that run along the depth into rows of words.
template <typename Value>
void FetchAlong(const Matrix& matrix, Range rows, int64_t last_row, Range depth, float* to,
                int64_t pitch) {
  constexpr int64_t kAhead = 2;
  for (int64_t row = rows.first; row < rows.end; ++row, to += pitch) {
    if (row + kAhead < last_row) PrefetchRow(matrix, row + kAhead, depth);
    FetchRow(matrix, row, depth, AsReals<Value>(to));
    if (depth.Count() % kInWord<Value> != 0) Clear(AsReals<Value>(to) + depth.Count(), 1);
  }
}

// Calls put(word, first column, vector) for stored rows that run across the depth. The vectors fill
// whole lines. `spare` has room for the columns twice.
template <typename Value, typename Put>
HWY_INLINE void FetchAcross(const Matrix& matrix, Range depth, int64_t last_row, Range columns,
                            float* spare, Put put) {
  constexpr int64_t kAhead = 8;
  const int64_t padded = Padded(columns.Count());
  const bool in_place = !matrix.runs && padded == columns.Count();
  const auto row_at = [&](int64_t row, float* own) HWY_ATTR {
    if (row + kAhead < last_row) PrefetchRow(matrix, row + kAhead, columns);
    if (in_place && row < depth.end) return matrix.values + (row * matrix.pitch + columns.first);
    const Reals copy{own, matrix.values.bf16};
    const int64_t count = row < depth.end ? columns.Count() : 0;
    if (count > 0) FetchRow(matrix, row, columns, copy);
    Clear(copy + count, padded - count);
    return copy;
  };
  for (int64_t row = depth.first, word = 0; row < depth.end; row += kInWord<Value>, ++word) {
    const Reals first = row_at(row, spare);
    if constexpr (std::is_same_v<Value, Half>) {
      const Reals second = row_at(row + 1, spare + padded);
      for (int64_t i = 0; i < padded; i += kLanes) put(word, i, PairAt(first, second, i));
    } else {
      for (int64_t i = 0; i < padded; i += kLanes) put(word, i, Read(first, i));
    }
  }
}

// Lays the left factor out as [rows, pitch] words.
template <typename Value>
void PackLeft(const Matrix& a, Range rows, Range depth, float* to, int64_t pitch, float* spare) {
  if (!a.transposed) return FetchAlong<Value>(a, rows, rows.end, depth, to, pitch);
  constexpr int64_t kStep = kLine * kInWord<Value>;
  const int64_t padded = Padded(rows.Count());
  float* const band = spare + 2 * padded;
  for (int64_t first = depth.first; first < depth.end; first += kStep, to += kLine) {
    const Range part{first, std::min(depth.end, first + kStep)};
    FetchAcross<Value>(a, part, depth.end, rows, spare,
                       [=](int64_t word, int64_t at, Vector words)
                           HWY_ATTR { Put(words, band + word * padded + at); });
    Transpose(band, {DivideUp(part.Count(), kInWord<Value>), rows.Count(), padded}, to, pitch);
  }
}

// Lays the right factor out as panels of [words, kPanel].
template <typename Value>
void PackRight(const Matrix& b, Range depth, Range columns, float* to, float* spare) {
  const int64_t words = DivideUp(depth.Count(), kInWord<Value>);
  const auto place = [=](int64_t column) {
    return to + column / kPanel * kPanel * words + column % kPanel;
  };
  if (!b.transposed) {
    return FetchAcross<Value>(b, depth, depth.end, columns, spare,
                              [=](int64_t word, int64_t at, Vector values)
                                  HWY_ATTR { Put(values, place(at) + word * kPanel); });
  }
  const int64_t pitch = Padded(words) + kLine;
  for (int64_t first = columns.first; first < columns.end; first += kLine) {
    const Range part{first, std::min(columns.end, first + kLine)};
    FetchAlong<Value>(b, part, columns.end, depth, spare, pitch);
    Transpose(spare, {part.Count(), words, pitch}, place(first - columns.first), kPanel);
  }
}
