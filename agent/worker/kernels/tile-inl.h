// The tile of sums that every product keeps in registers.

template <int kRows, int kColumns>
struct Tile {
  static constexpr int kVectors = kColumns / kLanes;

  // Each row starts as the bias, or as zeros without one.
  HWY_INLINE explicit Tile(const float* bias = nullptr) {
    ForEach([&](int, int column, Vector& sum)
                HWY_ATTR { sum = bias ? Get(bias + column) : Zeros(); });
  }

  // Adds left[r][at] * right[column] to every sum. With bfloat16, both factors are pairs.
  template <typename Value>
  HWY_INLINE void Add(const Value* const (&left)[kRows], int64_t at, const float* right) {
    Vector row[kVectors];
    TRAINBENCH_UNROLL
    for (int v = 0; v < kVectors; ++v) row[v] = Get(right + v * kLanes);
    ForEach([&](int r, int column, Vector& sum) HWY_ATTR {
      float word = 0;
      std::memcpy(&word, left[r] + at, sizeof(word));
      sum = AddProducts<Value>(All(word), row[column / kLanes], sum);
    });
  }

  // Calls visit(row, first column, sum) for every vector of sums.
  template <typename Visit>
  HWY_INLINE void ForEach(Visit visit) {
    TRAINBENCH_UNROLL
    for (int r = 0; r < kRows; ++r) {
      TRAINBENCH_UNROLL
      for (int v = 0; v < kVectors; ++v) visit(r, v * kLanes, sums[r][v]);
    }
  }

  // Calls visit(sum, its place) for a matrix whose rows are `pitch` apart.
  template <typename Value, typename Visit>
  HWY_INLINE void ForEachAt(Value* row, int64_t pitch, Visit visit) {
    ForEach([&](int r, int column, Vector& sum) HWY_ATTR {
      if (r > 0 && column == 0) row += pitch;  // This takes fewer registers than r * pitch.
      visit(sum, row + column);
    });
  }

  HWY_INLINE void Store(float* row, int64_t pitch) {
    ForEachAt(row, pitch, [](Vector sum, float* to) HWY_ATTR { Put(sum, to); });
  }

  Vector sums[kRows][kVectors];
};
