// Kernels on chosen rows of a large matrix, and the softmax between them.

// The processor cannot foresee which rows come next, so they are asked for this far ahead.
inline constexpr size_t kRowsAhead = 6;

HWY_INLINE float* RowAt(const ChosenRows& rows, size_t i) {
  if (i + kRowsAhead < rows.numbers.size()) {
    const float* later = rows.matrix + rows.numbers[i + kRowsAhead] * rows.pitch;
    for (int64_t at = 0; at < rows.columns; at += kLine) __builtin_prefetch(later + at);
  }
  return rows.matrix + rows.numbers[i] * rows.pitch;
}

inline void DotRows(ChosenRows rows, const float* x, float* dots) {
  for (size_t i = 0; i < rows.numbers.size(); ++i) {
    const float* row = RowAt(rows, i);
    Vector sum = Zeros();
    for (int64_t at = 0; at < rows.columns; at += kLanes) {
      sum = hn::MulAdd(Get(row + at), Get(x + at), sum);
    }
    dots[i] = hn::ReduceSum(Tag(), sum);
  }
}

inline void GatherRows(ChosenRows rows, const float* factors, float* sum) {
  for (size_t i = 0; i < rows.numbers.size(); ++i) {
    AddScaled(RowAt(rows, i), factors[i], sum, false, rows.columns, sum);
  }
}

inline void ScatterRows(ChosenRows rows, const float* factors, const float* x) {
  for (size_t i = 0; i < rows.numbers.size(); ++i) {
    float* const row = RowAt(rows, i);
    AddScaled(x, factors[i], row, false, rows.columns, row);
  }
}

// Returns the weight in a softmax of a value that is `gap` from the largest. Very small weights
// become 0, since their products would be slow subnormal numbers.
HWY_INLINE Vector SoftmaxWeight(Vector gap) {
  const auto negligible = hn::Lt(gap, All(-60));
  return hn::IfThenZeroElse(negligible, Exp(hn::IfThenZeroElse(negligible, gap)));
}

inline Exponentials Exponentiate(float* x, int64_t count) {
  std::fill(x + count, x + Padded(count), -INFINITY);
  Vector largest = All(-INFINITY), sum = Zeros();
  for (int64_t i = 0; i < count; i += kLanes) largest = hn::Max(largest, Get(x + i));
  Exponentials result{.largest = hn::ReduceMax(Tag(), largest), .first_largest = -1};
  for (int64_t i = 0; i < Padded(count); i += kLanes) {
    const Vector value = hn::Sub(Get(x + i), All(result.largest));
    if (result.first_largest < 0) {
      const int64_t lane = hn::FindFirstTrue(Tag(), hn::Eq(value, Zeros()));
      if (lane >= 0) result.first_largest = i + lane;
    }
    const Vector weight = SoftmaxWeight(value);
    Put(weight, x + i);
    sum = hn::Add(sum, weight);
  }
  result.sum = hn::ReduceSum(Tag(), sum);
  return result;
}

inline void SoftmaxBackward(const float* weights, float* gradient, int64_t count) {
  Vector mean = Zeros();
  for (int64_t i = 0; i < count; i += kLanes)
    mean = hn::MulAdd(Get(weights + i), Get(gradient + i), mean);
  mean = hn::SumOfLanes(Tag(), mean);
  for (int64_t i = 0; i < count; i += kLanes)
    Put(hn::Mul(Get(weights + i), hn::Sub(Get(gradient + i), mean)), gradient + i);
}
