// Kernels that pass over their values once: sums, pools, batch norms and optimizers.

HWY_INLINE void AddScaled(const float* x, float scale, const float* addend, bool relu,
                          int64_t count, float* out) {
  for (int64_t i = 0; i < count; i += kLanes) {
    const Vector sum = hn::MulAdd(Get(x + i), All(scale), addend ? Get(addend + i) : Zeros());
    Put(relu ? Relu(sum) : sum, out + i);
  }
}

inline void Sum(Reals x, Reals addend, int64_t count, Reals out) {
  ForLanes(count, [&](auto at) HWY_ATTR {
    at.Write(addend ? hn::Add(at.Read(x), at.Read(addend)) : at.Read(x), out);
  });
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

// So many rows stay in the cache while their columns are summed.
inline constexpr int64_t kBand = 32;

inline void AddRows(Reals x, Block block, float* sums) {
  for (int64_t top = 0; top < block.rows; top += kBand) {
    const int64_t end = std::min(top + kBand, block.rows);
    ForLanes(block.columns, [&](auto at) HWY_ATTR {
      Vector partial[4] = {Zeros(), Zeros(), Zeros(), Zeros()};
      int64_t row = top;
      for (; row + 4 <= end; row += 4) {
        TRAINBENCH_UNROLL
        for (int i = 0; i < 4; ++i)
          partial[i] = hn::Add(partial[i], at.Read(x + (row + i) * block.pitch));
      }
      for (; row < end; ++row) partial[0] = hn::Add(partial[0], at.Read(x + row * block.pitch));
      const Vector sum = hn::Add(hn::Add(partial[0], partial[1]), hn::Add(partial[2], partial[3]));
      at.Write(hn::Add(sum, at.Read(sums)), sums);
    });
  }
}

// Calls work(type), where type(array) is that array with a type that the compiler knows.
template <typename Work>
HWY_INLINE void WithTypeOf(Reals like, Work work) {
  if (like.bf16) return work([](Reals it) { return Reals{it.data, true}; });
  work([](Reals it) { return Reals{it.data, false}; });
}

inline void AddMoments(Reals x, const float* x_centre, Reals y, const float* y_centre, Block block,
                       float* sums, float* products) {
  WithTypeOf(x, [&](auto type) HWY_ATTR {
    constexpr int64_t kRows = 8;
    const int64_t ahead = std::max<int64_t>(kRows * block.pitch, 2048);
    for (int64_t top = 0; top < block.rows; top += kRows) {
      for (int64_t column = 0; column < block.columns; column += kLanes) {
        const Vector x_middle = Get(x_centre + column), y_middle = Get(y_centre + column);
        Vector sum = Zeros(), product = Zeros();
        for (int64_t row = top; row < std::min(top + kRows, block.rows); ++row) {
          const int64_t at = row * block.pitch + column;
          // The processor does not foresee reads that go down the columns.
          __builtin_prefetch((type(y) + (at + ahead)).data);
          const Vector left = hn::Sub(Read(type(x), at), x_middle);
          sum = hn::Add(sum, left);
          product = hn::MulAdd(left, hn::Sub(Read(type(y), at), y_middle), product);
        }
        AddTo(sum, sums + column);
        AddTo(product, products + column);
      }
    }
  });
}

inline void BlendRows(const Blend& blend, Block block, Reals out) {
  const Blend b = blend;
  WithTypeOf(out, [&](auto type) HWY_ATTR {
    for (int64_t row = 0; row < block.rows; ++row) {
      for (int64_t column = 0; column < block.columns; column += kLanes) {
        const int64_t at = row * block.pitch + column;
        Vector value = hn::MulAdd(hn::Sub(Read(type(b.x), at), Get(b.centre + column)),
                                  Get(b.scale + column), Get(b.shift + column));
        if (b.y) value = hn::MulAdd(Read(type(b.y), at), Get(b.y_scale + column), value);
        if (b.addend) value = hn::Add(value, Read(type(b.addend), at));
        Write(b.relu ? Relu(value) : value, type(out), at);
      }
    }
  });
}

inline void Update(const UpdateRule& given_rule, const UpdateArrays& given_arrays, int64_t count) {
  const UpdateRule rule = given_rule;
  const UpdateArrays it = given_arrays;
  for (int64_t i = 0; i < count; i += kLanes) {
    Vector step =
        hn::Mul(Get(it.gradients + i), it.mask ? hn::Mul(Get(it.mask + i), All(rule.gradient_scale))
                                               : All(rule.gradient_scale));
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
    Put(hn::NegMulAdd(step, All(rule.rate), hn::Mul(Get(it.weights + i), All(rule.kept))),
        it.weights + i);
  }
}
