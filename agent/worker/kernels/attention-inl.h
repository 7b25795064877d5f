// Attention weights are kept as [keys, queries], so that a softmax runs down the lanes of vectors.
// Their rows are padded to whole lines.

struct alignas(64) Square {
  float values[kLargestHead * kLargestHead];
};

// dots[i, j] = scale * (row i of the projection `first`) . (row j of `second`).
inline void Dots(const Head& head, const float* first, const float* second, int64_t second_pitch,
                 Square& dots) {
  const int64_t span = Padded(head.steps);
  Square transposed;
  Transpose(second, {head.steps, head.width, second_pitch}, transposed.values, span);
  AddScaled(transposed.values, head.scale, nullptr, false, head.width * span, transposed.values);
  MultiplyMatrices(head.steps, span, head.width, {first, 3 * head.pitch, 1},
                   {transposed.values, span}, {.c = dots.values, .c_row = span});
}

inline void FindWeights(const Head& head, const float* projections, Square& weights) {
  Dots(head, projections + head.pitch, projections, 3 * head.pitch, weights);
  const int64_t steps = head.steps, span = Padded(steps);
  for (int64_t first = 0; first < span; first += kLanes) {
    float* const column = weights.values + first;
    const auto last_key = hn::Iota(IntTag(), head.causal ? first : span);
    Vector largest = Get(column), sum = Zeros();
    for (int32_t key = 1; key < steps; ++key) {
      const auto hidden = hn::RebindMask(Tag(), hn::Gt(hn::Set(IntTag(), key), last_key));
      const Vector score = hn::IfThenElse(hidden, All(-INFINITY), Get(column + key * span));
      Put(score, column + key * span);
      largest = hn::Max(largest, score);
    }
    for (int64_t at = 0; at < steps * span; at += span) {
      const Vector weight = SoftmaxWeight(hn::Sub(Get(column + at), largest));
      Put(weight, column + at);
      sum = hn::Add(sum, weight);
    }
    const Vector share = hn::Div(All(1), sum);
    for (int64_t at = 0; at < steps * span; at += span) {
      Put(hn::Mul(Get(column + at), share), column + at);
    }
  }
}

inline void Attend(const Head& head, const float* projections, float* result) {
  Square weights;
  FindWeights(head, projections, weights);
  MultiplyMatrices(head.steps, head.width, head.steps, {weights.values, 1, Padded(head.steps)},
                   {projections + 2 * head.pitch, 3 * head.pitch},
                   {.c = result, .c_row = head.pitch});
}

// Finding the weights again costs less than fetching them from memory.
inline void AttendBackward(const Head& head, const float* projections, const float* result_gradient,
                           float* gradients) {
  const int64_t span = Padded(head.steps), end = head.steps * span, pitch = 3 * head.pitch;
  const int64_t keys = head.pitch, values = 2 * head.pitch;
  Square weights, scores;
  FindWeights(head, projections, weights);
  Dots(head, projections + values, result_gradient, head.pitch, scores);
  for (int64_t first = 0; first < span; first += kLanes) {
    Vector mean = Zeros();
    for (int64_t at = first; at < end; at += span) {
      mean = hn::MulAdd(Get(weights.values + at), Get(scores.values + at), mean);
    }
    for (int64_t at = first; at < end; at += span) {
      float* const score = scores.values + at;
      Put(hn::Mul(Get(weights.values + at), hn::Sub(Get(score), mean)), score);
    }
  }
  const auto mix = [&](LeftFactor left, RightFactor right, int64_t offset) HWY_ATTR {
    MultiplyMatrices(head.steps, head.width, head.steps, left, right,
                     {.c = gradients + offset, .c_row = pitch});
  };
  mix({scores.values, 1, span}, {projections + keys, pitch}, 0);
  mix({scores.values, span, 1}, {projections, pitch}, keys);
  mix({weights.values, span, 1}, {result_gradient, head.pitch}, values);
}
