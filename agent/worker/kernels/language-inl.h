// What transformers do between their products: norms, rotary positions and the loss.

// A row is normalised as (x - centre) * scale.
struct Spread {
  HWY_INLINE Spread(const NormRows& rows, Reals x) {
    Vector sum = Zeros(), squares = Zeros();
    if (rows.bias) ForLanes(rows.width, [&](auto at) HWY_ATTR { sum = hn::Add(sum, at.Read(x)); });
    centre = All(hn::ReduceSum(Tag(), sum) / rows.width);
    ForLanes(rows.width, [&](auto at) HWY_ATTR {
      const Vector offset = at.Within(hn::Sub(at.Read(x), centre));
      squares = hn::MulAdd(offset, offset, squares);
    });
    scale = All(1 / std::sqrt(hn::ReduceSum(Tag(), squares) / rows.width + rows.epsilon));
  }

  HWY_INLINE Vector Normalised(Vector x) const { return hn::Mul(hn::Sub(x, centre), scale); }

  Vector centre, scale;
};

inline void Norm(const NormRows& given, Reals x, Reals y) {
  const NormRows rows = given;
  for (int64_t row = 0; row < rows.count; ++row, x = x + rows.width, y = y + rows.width) {
    const Spread spread(rows, x);
    ForLanes(rows.width, [&](auto at) HWY_ATTR {
      const Vector shift = rows.bias ? at.Read(rows.bias) : Zeros();
      at.Write(hn::MulAdd(spread.Normalised(at.Read(x)), at.Read(rows.weight), shift), y);
    });
  }
}

inline void NormBackward(const NormRows& given, Reals inputs, const NormGradients& gradients) {
  const NormRows rows = given;
  const NormGradients it = gradients;
  for (int64_t first = 0; first < rows.count * rows.width; first += rows.width) {
    const Reals x = inputs + first, dy = it.dy + first, dx = it.dx + first;
    const Spread spread(rows, x);
    Vector along = Zeros(), mean = Zeros();
    ForLanes(rows.width, [&](auto at) HWY_ATTR {
      const Vector gradient = at.Read(dy),
                   product = hn::Mul(gradient, spread.Normalised(at.Read(x)));
      at.Write(hn::Add(product, at.Read(it.weight)), it.weight);
      along = hn::MulAdd(product, at.Read(rows.weight), along);
      if (!rows.bias) return;
      at.Write(hn::Add(gradient, at.Read(it.bias)), it.bias);
      mean = hn::MulAdd(gradient, at.Read(rows.weight), mean);
    });
    along = All(hn::ReduceSum(Tag(), along) / rows.width);
    mean = All(hn::ReduceSum(Tag(), mean) / rows.width);
    ForLanes(rows.width, [&](auto at) HWY_ATTR {
      const Vector weighted = hn::MulSub(at.Read(dy), at.Read(rows.weight), mean);
      at.Write(hn::MulAdd(hn::NegMulAdd(spread.Normalised(at.Read(x)), along, weighted),
                          spread.scale, it.adds ? at.Read(dx) : Zeros()),
               dx);
    });
  }
}

inline void Rotate(const Rotation& given, bool back, Reals x) {
  const Rotation it = given;
  for (int64_t head = 0; head < it.heads; ++head, x = x + 2 * it.pairs) {
    const Reals upper = x + it.pairs;
    ForLanes(it.pairs, [&](auto at) HWY_ATTR {
      const Vector cosine = at.Read(it.cosines),
                   sine = hn::Mul(at.Read(it.sines), All(back ? -1 : 1));
      const Vector low = at.Read(x), high = at.Read(upper);
      at.Write(hn::NegMulAdd(high, sine, hn::Mul(low, cosine)), x);
      at.Write(hn::MulAdd(low, sine, hn::Mul(high, cosine)), upper);
    });
  }
}

inline RowScore CrossEntropy(Reals logits, int64_t count, int64_t label, float factor,
                             float* scratch) {
  Sum(logits, {}, count, scratch);
  const float own = scratch[label];
  const Exponentials softmax = Exponentiate(scratch, count);
  scratch[label] -= softmax.sum;
  const Vector scale = All(factor / softmax.sum);
  ForLanes(count, [&](auto at) HWY_ATTR { at.Write(hn::Mul(at.Read(scratch), scale), logits); });
  return {softmax.largest - own + std::log(softmax.sum), softmax.first_largest};
}
