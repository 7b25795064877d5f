// Activation functions, alone and as gates.

using model::Function;

// A function's value and its derivative. The compiler drops whichever is not used.
struct Curve {
  Vector value, slope;
};

// Computes e / (e + 2) with e = exp(2x) - 1, which is exact near 0 too.
HWY_INLINE Vector Tanh(Vector x) {
  const Vector e = Exp(Limit(hn::Add(x, x), 20), 1);
  return hn::Div(e, hn::Add(e, All(2)));
}

HWY_INLINE Vector Logistic(Vector x) {
  return hn::IfThenZeroElse(hn::Lt(x, All(-80)), hn::Div(All(1), Exp(Limit(hn::Neg(x), 80), -1)));
}

// SiLU and GELU's tanh form are both x times the sigmoid of x * (linear + cubic * x * x).
HWY_INLINE Curve Swish(Vector x, float linear, float cubic) {
  const Vector near = Limit(x, 100), square = hn::Mul(near, near);
  const Vector sigmoid = Logistic(hn::Mul(near, hn::MulAdd(square, All(cubic), All(linear))));
  const Vector value = hn::Mul(x, sigmoid), inner = hn::MulAdd(square, All(3 * cubic), All(linear));
  return {value, hn::MulAdd(hn::NegMulAdd(value, sigmoid, value), inner, sigmoid)};
}

// The normal distribution's tail is Abramowitz and Stegun's 26.2.17, whose error is below 7.5e-8.
HWY_INLINE Curve Gelu(Vector x) {
  const Vector near = Limit(x, 12);
  const Vector density = hn::Mul(Exp(hn::Mul(hn::Mul(near, near), All(-0.5F))), All(0.39894228F));
  const Vector t = hn::Div(All(1), hn::MulAdd(hn::Abs(near), All(0.2316419F), All(1)));
  Vector series = All(1.330274429F);
  TRAINBENCH_UNROLL
  for (const float factor : {-1.821255978F, 1.781477937F, -0.356563782F, 0.319381530F})
    series = hn::MulAdd(series, t, All(factor));
  const Vector tail =
      hn::IfThenZeroElse(hn::Gt(hn::Abs(x), All(12)), hn::Mul(hn::Mul(series, t), density));
  const Vector below = hn::IfThenElse(hn::Lt(x, Zeros()), tail, hn::Sub(All(1), tail));
  return {hn::Mul(x, below), hn::MulAdd(near, density, below)};
}

// Calls work(curve), where curve(x) is the function at x.
template <typename Work>
HWY_INLINE void WithCurve(model::Activation function, Work work) {
  switch (function.function) {
    case Function::kRelu:
      return work([](Vector x) HWY_ATTR {
        return Curve{Relu(x), hn::IfThenElseZero(hn::Gt(x, Zeros()), All(1))};
      });
    case Function::kLeakyRelu:
      return work([low = static_cast<float>(function.slope)](Vector x) HWY_ATTR {
        const Vector slope = hn::IfThenElse(hn::Gt(x, Zeros()), All(1), All(low));
        return Curve{hn::Mul(x, slope), slope};
      });
    case Function::kTanh:
      return work([](Vector x) HWY_ATTR {
        const Vector y = Tanh(x);
        return Curve{y, hn::NegMulAdd(y, y, All(1))};
      });
    case Function::kSigmoid:
      return work([](Vector x) HWY_ATTR {
        const Vector y = Logistic(x);
        return Curve{y, hn::NegMulAdd(y, y, y)};
      });
    case Function::kGelu:
      return work([](Vector x) HWY_ATTR { return Gelu(x); });
    case Function::kSilu:
      return work([](Vector x) HWY_ATTR { return Swish(x, 1, 0); });
    case Function::kGeluTanh:
      return work([](Vector x) HWY_ATTR { return Swish(x, kGeluLinear, kGeluCubic); });
  }
}

inline void ApplyGate(const Gate& given, Reals y) {
  const Gate it = given;
  WithCurve(it.function, [&](auto curve) HWY_ATTR {
    ForLanes(it.count, [&](auto at) HWY_ATTR {
      const Vector value = curve(at.Read(it.gate)).value;
      at.Write(it.up ? hn::Mul(value, at.Read(it.up)) : value, y);
    });
  });
}

inline void GateBackward(const Gate& given, Reals dy, bool adds, Reals dgate, Reals dup) {
  const Gate it = given;
  WithCurve(it.function, [&](auto curve) HWY_ATTR {
    ForLanes(it.count, [&](auto at) HWY_ATTR {
      const Curve point = curve(at.Read(it.gate));
      Vector gradient = at.Read(dy);
      if (it.up) {
        at.Write(hn::Mul(gradient, point.value), dup);
        gradient = hn::Mul(gradient, at.Read(it.up));
      }
      at.Write(hn::MulAdd(gradient, point.slope, adds ? at.Read(dgate) : Zeros()), dgate);
    });
  });
}

inline void ActivateAll(model::Activation function, const float* x, int64_t count, float* y) {
  WithCurve(function, [&](auto curve) HWY_ATTR {
    for (int64_t i = 0; i < count; i += kLanes) Put(curve(Get(x + i)).value, y + i);
  });
}

inline void ActivateBackward(model::Activation function, const float* x, const float* y,
                             const float* dy, const float* addend, int64_t count, float* dx) {
  const auto apply = [&](auto slope_at) HWY_ATTR {
    for (int64_t i = 0; i < count; i += kLanes)
      Put(hn::MulAdd(Get(dy + i), slope_at(i), addend ? Get(addend + i) : Zeros()), dx + i);
  };
  if (function.function == Function::kGelu || function.function == Function::kSilu ||
      function.function == Function::kGeluTanh) {
    return WithCurve(function, [&](auto curve) HWY_ATTR {
      apply([&](int64_t i) HWY_ATTR { return curve(Get(x + i)).slope; });
    });
  }
  const Vector one = All(1), low_slope = All(function.slope);
  apply([&](int64_t i) HWY_ATTR {
    const Vector out = Get(y + i);
    return function.function == Function::kTanh ? hn::NegMulAdd(out, out, one)
           : function.function == Function::kSigmoid
               ? hn::NegMulAdd(out, out, out)
               : hn::IfThenElse(hn::Gt(out, Zeros()), one, low_slope);
  });
}
