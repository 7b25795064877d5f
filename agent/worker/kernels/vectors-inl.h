// Vectors, and the functions of them that several kernels share.

// Arrays of vectors stay in registers only if every loop over them is unrolled.
#define TRAINBENCH_UNROLL _Pragma("GCC unroll 16")
// Likewise every lambda that touches them must be inlined.
#define TRAINBENCH_INLINE __attribute__((always_inline))

namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::CappedTag<float, kLine>;
using IntTag = hn::RebindToSigned<Tag>;
using Vector = hn::Vec<Tag>;
inline constexpr int kLanes = HWY_MAX_LANES_D(Tag);

// Tiles are shaped for vectors of this many lanes. A test sets it, to run the shapes of AVX-512 on
// any processor.
#ifndef TRAINBENCH_TILE_LANES
#define TRAINBENCH_TILE_LANES kLanes
#endif
inline constexpr int kTileLanes = TRAINBENCH_TILE_LANES;
inline constexpr bool kWide = kTileLanes == kLine;  // AVX-512 also has twice the registers.

HWY_INLINE Vector Get(const float* from) { return hn::LoadU(Tag(), from); }
HWY_INLINE void Put(Vector values, float* to) { hn::StoreU(values, Tag(), to); }
HWY_INLINE void AddTo(Vector values, float* to) { Put(hn::Add(values, Get(to)), to); }
HWY_INLINE Vector All(float value) { return hn::Set(Tag(), value); }
HWY_INLINE Vector Zeros() { return hn::Zero(Tag()); }

// A NaN passes through these three, so that divergence shows.
HWY_INLINE Vector Relu(Vector x) { return hn::IfThenZeroElse(hn::Lt(x, Zeros()), x); }

HWY_INLINE Vector Limit(Vector x, float bound) {
  x = hn::IfThenElse(hn::Gt(x, All(bound)), All(bound), x);
  return hn::IfThenElse(hn::Lt(x, All(-bound)), All(-bound), x);
}

// Returns exp(x) - offset for x within 87 of 0. With an offset of 1 it is exact near 0 too.
// Highway's Exp and Expm1 cover every x, which makes tanh and softmax take 1.7 times as long.
HWY_INLINE Vector Exp(Vector x, float offset = 0) {
  // Adding this rounds to a whole number, and leaves its biased exponent in the lowest bits.
  constexpr float kRounder = 0x1.8p23F + 127;
  constexpr float kLog2E = 1.44269504F, kLn2High = 0.693359375F, kLn2Low = -2.12194440e-4F;
  const Vector rounded = hn::MulAdd(x, All(kLog2E), All(kRounder));
  const Vector power = hn::Sub(rounded, All(kRounder));
  const Vector scale = hn::BitCast(Tag(), hn::ShiftLeft<23>(hn::BitCast(IntTag(), rounded)));
  const Vector rest = hn::NegMulAdd(power, All(kLn2Low), hn::NegMulAdd(power, All(kLn2High), x));
  Vector series = All(1.0F / 5040);
  TRAINBENCH_UNROLL
  for (const float factorial : {720, 120, 24, 6, 2, 1}) {
    series = hn::MulAdd(series, rest, All(1 / factorial));
  }
  return hn::MulAdd(scale, hn::Mul(series, rest), hn::Sub(scale, All(offset)));
}
