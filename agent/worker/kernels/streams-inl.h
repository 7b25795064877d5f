// Kernels that pass over their values once: activations, pools, norms and optimizers.

using model::Function;

// Computes e / (e + 2) with e = exp(2x) - 1, which is exact near 0 too.
HWY_INLINE Vector Tanh(Vector x) {
  const Vector e = Exp(Limit(hn::Add(x, x), 20), 1);
  return hn::Div(e, hn::Add(e, All(2)));
}

inline void ActivateAll(model::Activation function, const float* x, int64_t count, float* y) {
  switch (function.function) {
    case Function::kRelu:
      for (int64_t i = 0; i < count; i += kLanes) Put(Relu(Get(x + i)), y + i);
      break;
    case Function::kLeakyRelu:
      for (int64_t i = 0; i < count; i += kLanes) {
        const Vector value = Get(x + i), low = hn::Mul(value, All(function.slope));
        Put(hn::IfThenElse(hn::Lt(value, Zeros()), low, value), y + i);
      }
      break;
    case Function::kTanh:
      for (int64_t i = 0; i < count; i += kLanes) Put(Tanh(Get(x + i)), y + i);
      break;
    case Function::kSigmoid:
      for (int64_t i = 0; i < count; i += kLanes) {
        Put(hn::Div(All(1), Exp(Limit(hn::Neg(Get(x + i)), 80), -1)), y + i);
      }
      break;
    case Function::kGelu:
    case Function::kSilu:
    case Function::kGeluTanh:
      for (int64_t i = 0; i < count; ++i) y[i] = Activate(function, x[i]);
      break;
  }
}

inline void ActivateBackward(model::Activation function, const float* x, const float* y,
                             const float* dy, const float* addend, int64_t count, float* dx) {
  if (function.function == Function::kGelu || function.function == Function::kSilu ||
      function.function == Function::kGeluTanh) {
    for (int64_t i = 0; i < count; ++i) {
      dx[i] = (addend ? addend[i] : 0) + dy[i] * Derivative(function, x[i], y[i]);
    }
    return;
  }
  const Vector one = All(1), low_slope = All(function.slope);
  for (int64_t i = 0; i < count; i += kLanes) {
    const Vector out = Get(y + i);
    const Vector slope = function.function == Function::kTanh ? hn::NegMulAdd(out, out, one)
                         : function.function == Function::kSigmoid
                             ? hn::NegMulAdd(out, out, out)
                             : hn::IfThenElse(hn::Gt(out, Zeros()), one, low_slope);
    Put(hn::MulAdd(Get(dy + i), slope, addend ? Get(addend + i) : Zeros()), dx + i);
  }
}

HWY_INLINE void AddScaled(const float* x, float scale, const float* addend, bool relu,
                          int64_t count, float* out) {
  for (int64_t i = 0; i < count; i += kLanes) {
    const Vector sum = hn::MulAdd(Get(x + i), All(scale), addend ? Get(addend + i) : Zeros());
    Put(relu ? Relu(sum) : sum, out + i);
  }
}

using WinnerTag = hn::Rebind<Winner, Tag>;

// The largest value of a pool's window so far, and its place. As in ATen, the first of equal values
// wins, and so does a NaN.
struct Maximum {
  HWY_INLINE Maximum(Vector floor, int32_t nobody)
      : best(floor), winner(hn::Set(IntTag(), nobody)) {}

  HWY_INLINE void Take(Vector value, int32_t place) {
    const auto wins = hn::Or(hn::Gt(value, best), hn::IsNaN(value));
    best = hn::IfThenElse(wins, value, best);
    winner = hn::IfThenElse(hn::RebindMask(IntTag(), wins), hn::Set(IntTag(), place), winner);
  }

  Vector best;
  hn::Vec<IntTag> winner;
};

HWY_INLINE hn::Mask<Tag> Won(hn::Vec<IntTag> winner, int32_t place) {
  return hn::RebindMask(Tag(), hn::Eq(winner, hn::Set(IntTag(), place)));
}

// A size that is known when compiling keeps the pointers of a 2x2 window in registers.
template <size_t kSize>
HWY_INLINE void LargestOf(std::span<const float* const, kSize> sources, bool relu, int64_t count,
                          float* out, Winner* winners) {
  const size_t size = sources.size();
  const Maximum start(All(relu ? 0 : -INFINITY), relu ? kNoWinner : 0);
  for (int64_t i = 0; i < count; i += kLanes) {
    Maximum maximum = start;
#pragma GCC unroll 4
    for (size_t place = 0; place < size; ++place) maximum.Take(Get(sources[place] + i), place);
    Put(maximum.best, out + i);
    if (winners) hn::StoreU(hn::DemoteTo(WinnerTag(), maximum.winner), WinnerTag(), winners + i);
  }
}

inline void Largest(std::span<const float* const> sources, bool relu, int64_t count, float* out,
                    Winner* winners) {
  if (sources.size() != 4) return LargestOf(sources, relu, count, out, winners);
  const float* const four[] = {sources[0], sources[1], sources[2], sources[3]};
  LargestOf(std::span(four), relu, count, out, winners);
}

template <size_t kSize>
HWY_INLINE void RouteTo(const float* gradient, const Winner* winners,
                        std::span<float* const, kSize> targets, bool add, int64_t count) {
  const size_t size = targets.size();
  for (int64_t i = 0; i < count; i += kLanes) {
    const Vector value = Get(gradient + i);
    const auto winner = hn::PromoteTo(IntTag(), hn::LoadU(WinnerTag(), winners + i));
#pragma GCC unroll 4
    for (size_t place = 0; place < size; ++place) {
      const Vector share = hn::IfThenElseZero(Won(winner, place), value);
      Put(add ? hn::Add(share, Get(targets[place] + i)) : share, targets[place] + i);
    }
  }
}

inline void Route(const float* gradient, const Winner* winners, std::span<float* const> targets,
                  bool add, int64_t count) {
  if (targets.size() != 4 || add) return RouteTo(gradient, winners, targets, add, count);
  float* const four[] = {targets[0], targets[1], targets[2], targets[3]};
  RouteTo(gradient, winners, std::span(four), false, count);
}

inline void AddRows(const float* x, Block block, float* sums) {
  for (int64_t column = 0; column < block.columns; column += kLanes) {
    Vector partial[4] = {Zeros(), Zeros(), Zeros(), Zeros()};
    const float* from = x + column;
    int64_t left = block.rows;
    for (; left >= 4; left -= 4) {
      TRAINBENCH_UNROLL
      for (int i = 0; i < 4; ++i, from += block.pitch) partial[i] = hn::Add(partial[i], Get(from));
    }
    for (; left > 0; --left, from += block.pitch) partial[0] = hn::Add(partial[0], Get(from));
    AddTo(hn::Add(hn::Add(partial[0], partial[1]), hn::Add(partial[2], partial[3])), sums + column);
  }
}

inline void AddMoments(const float* x, const float* x_centre, const float* y, const float* y_centre,
                       Block block, float* sums, float* products) {
  constexpr int64_t kBand = 32;  // So many rows stay in the cache while they are summed.
  for (int64_t top = 0; top < block.rows; top += kBand) {
    for (int64_t column = 0; column < block.columns; column += kLanes) {
      const Vector x_middle = Get(x_centre + column), y_middle = Get(y_centre + column);
      Vector sum = Zeros(), product = Zeros();
      for (int64_t row = top; row < std::min(top + kBand, block.rows); ++row) {
        const Vector left = hn::Sub(Get(x + row * block.pitch + column), x_middle);
        sum = hn::Add(sum, left);
        product = hn::MulAdd(left, hn::Sub(Get(y + row * block.pitch + column), y_middle), product);
      }
      AddTo(sum, sums + column);
      AddTo(product, products + column);
    }
  }
}

inline void BlendRows(const Blend& blend, Block block, float* out) {
  const Blend b = blend;
  for (int64_t row = 0; row < block.rows; ++row) {
    for (int64_t column = 0; column < block.columns; column += kLanes) {
      const int64_t at = row * block.pitch + column;
      Vector value = hn::MulAdd(hn::Sub(Get(b.x + at), Get(b.centre + column)),
                                Get(b.scale + column), Get(b.shift + column));
      if (b.y) value = hn::MulAdd(Get(b.y + at), Get(b.y_scale + column), value);
      if (b.addend) value = hn::Add(value, Get(b.addend + at));
      Put(b.relu ? Relu(value) : value, out + at);
    }
  }
}

inline void Update(const UpdateRule& given_rule, const UpdateArrays& given_arrays, int64_t count) {
  const UpdateRule rule = given_rule;
  const UpdateArrays it = given_arrays;
  for (int64_t i = 0; i < count; i += kLanes) {
    Vector step =
        it.mask ? hn::Mul(Get(it.gradients + i), Get(it.mask + i)) : Get(it.gradients + i);
    Vector root = All(1);
    if (rule.KeepsSquares()) {
      const Vector square = hn::MulAdd(hn::Mul(step, All(rule.square_share)), step,
                                       hn::Mul(Get(it.squares + i), All(rule.square_decay)));
      Put(square, it.squares + i);
      root = hn::MulAdd(hn::Sqrt(square), All(rule.root_scale), All(rule.epsilon));
    }
    if (rule.algorithm == model::Algorithm::kRmsProp) step = hn::Div(step, root);
    if (rule.KeepsMeans()) {
      step =
          hn::MulAdd(step, All(rule.mean_share), hn::Mul(Get(it.means + i), All(rule.mean_decay)));
      Put(step, it.means + i);
    }
    if (rule.algorithm == model::Algorithm::kAdam) step = hn::Div(step, root);
    Put(hn::NegMulAdd(step, All(rule.rate), Get(it.weights + i)), it.weights + i);
  }
}
