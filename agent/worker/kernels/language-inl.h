// What language models do between their products: norms, rotary positions, gates and the loss.

template <typename AnyTag = Tag>
HWY_INLINE auto Read(Reals from, int64_t at, AnyTag tag = {}) {
  if (!from.bf16) return hn::LoadU(tag, static_cast<const float*>(from.data) + at);
  const hn::Rebind<hwy::bfloat16_t, AnyTag> narrow;
  return hn::PromoteTo(tag, hn::LoadU(narrow, static_cast<const hwy::bfloat16_t*>(from.data) + at));
}

template <typename AnyTag = Tag>
HWY_INLINE void Write(hn::Vec<AnyTag> values, Reals to, int64_t at, AnyTag tag = {}) {
  if (!to.bf16) return hn::StoreU(values, tag, static_cast<float*>(to.data) + at);
  const hn::Rebind<hwy::bfloat16_t, AnyTag> narrow;
  hn::StoreU(hn::DemoteTo(narrow, values), narrow, static_cast<hwy::bfloat16_t*>(to.data) + at);
}

// The count may be any.
HWY_INLINE void CopyScaled(Reals from, int64_t count, float scale, Reals to) {
  const hn::CappedTag<float, 1> one;
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) Write(hn::Mul(Read(from, i), All(scale)), to, i);
  for (; i < count; ++i) Write(hn::Mul(Read(from, i, one), hn::Set(one, scale)), to, i, one);
}

HWY_INLINE float InverseRms(const NormRows& rows, Reals x) {
  Vector squares = Zeros();
  for (int64_t i = 0; i < rows.width; i += kLanes)
    squares = hn::MulAdd(Read(x, i), Read(x, i), squares);
  return 1 / std::sqrt(hn::ReduceSum(Tag(), squares) / rows.width + rows.epsilon);
}

inline void RmsNorm(const NormRows& given, Reals x, Reals y) {
  const NormRows rows = given;
  for (int64_t row = 0; row < rows.count; ++row, x = x + rows.width, y = y + rows.width) {
    const Vector scale = All(InverseRms(rows, x));
    for (int64_t i = 0; i < rows.width; i += kLanes) {
      Write(hn::Mul(hn::Mul(Read(x, i), scale), Get(rows.weight + i)), y, i);
    }
  }
}

inline void RmsNormBackward(const NormRows& given, Reals x, Reals dy, Reals dx, float* dweight) {
  const NormRows rows = given;
  for (int64_t first = 0; first < rows.count * rows.width; first += rows.width) {
    const Vector scale = All(InverseRms(rows, x + first));
    Vector along = Zeros();
    for (int64_t i = 0; i < rows.width; i += kLanes) {
      const Vector product = hn::Mul(Read(dy, first + i), hn::Mul(Read(x, first + i), scale));
      AddTo(product, dweight + i);
      along = hn::MulAdd(product, Get(rows.weight + i), along);
    }
    along = hn::Mul(All(hn::ReduceSum(Tag(), along) / rows.width), scale);
    for (int64_t i = 0; i < rows.width; i += kLanes) {
      const Vector weighted = hn::Mul(Read(dy, first + i), Get(rows.weight + i));
      Write(hn::Mul(hn::NegMulAdd(Read(x, first + i), along, weighted), scale), dx, first + i);
    }
  }
}

inline void Rotate(const Rotation& given, bool back, Reals x) {
  const Rotation it = given;
  for (int64_t head = 0; head < it.heads; ++head, x = x + 2 * it.pairs) {
    for (int64_t i = 0; i < it.pairs; i += kLanes) {
      const Vector cosine = Get(it.cosines + i),
                   sine = hn::Mul(Get(it.sines + i), All(back ? -1 : 1));
      const Vector low = Read(x, i), high = Read(x, it.pairs + i);
      Write(hn::NegMulAdd(high, sine, hn::Mul(low, cosine)), x, i);
      Write(hn::MulAdd(low, sine, hn::Mul(high, cosine)), x, it.pairs + i);
    }
  }
}

// Both functions are x times the sigmoid of x * (linear + cubic * x * x).
struct Swish {
  explicit Swish(model::Function function)
      : linear(function == model::Function::kSilu ? 1 : kGeluLinear),
        cubic(function == model::Function::kSilu ? 0 : kGeluCubic) {}

  HWY_INLINE Vector Sigmoid(Vector x) const {
    const Vector inner = hn::Mul(x, hn::MulAdd(hn::Mul(x, All(cubic)), x, All(linear)));
    return hn::Div(All(1), Exp(Limit(hn::Neg(inner), 80), -1));
  }

  float linear, cubic;
};

inline void ApplyGate(const Gate& given, Reals y) {
  const Gate it = given;
  const Swish swish(it.function);
  for (int64_t i = 0; i < it.count; i += kLanes) {
    const Vector x = Read(it.gate, i), value = hn::Mul(x, swish.Sigmoid(x));
    Write(it.up.data ? hn::Mul(value, Read(it.up, i)) : value, y, i);
  }
}

inline void GateBackward(const Gate& given, Reals dy, Reals dgate, Reals dup) {
  const Gate it = given;
  const Swish swish(it.function);
  for (int64_t i = 0; i < it.count; i += kLanes) {
    const Vector x = Read(it.gate, i), sigmoid = swish.Sigmoid(x), value = hn::Mul(x, sigmoid);
    const Vector inner_slope = hn::MulAdd(hn::Mul(x, All(3 * swish.cubic)), x, All(swish.linear));
    const Vector slope = hn::MulAdd(hn::NegMulAdd(value, sigmoid, value), inner_slope, sigmoid);
    Vector gradient = Read(dy, i);
    if (it.up.data) {
      Write(hn::Mul(gradient, value), dup, i);
      gradient = hn::Mul(gradient, Read(it.up, i));
    }
    Write(hn::Mul(gradient, slope), dgate, i);
  }
}

inline RowScore CrossEntropy(Reals logits, int64_t count, int64_t label, float factor,
                             float* scratch) {
  CopyScaled(logits, count, 1, {scratch});
  const float own = scratch[label];
  const Exponentials softmax = Exponentiate(scratch, count);
  scratch[label] -= softmax.sum;
  CopyScaled({scratch}, count, factor / softmax.sum, logits);
  return {softmax.largest - own + std::log(softmax.sum), softmax.first_largest};
}
