#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>

#include "tests/unit/kernels/support.h"

namespace trainbench::worker {
namespace {

using Function = std::function<Reference(const Reference&)>;

TEST_P(KernelTest, Norms) {
  constexpr int64_t kRows = 3, kWidth = 2 * kLine + 5, kCount = kRows * kWidth;
  for (const int form : {0, 1, 2, 3}) {
    const bool bf16 = form % 2 == 1, centred = form > 1;
    const auto norm = [&](Reference x, const Reference& weight, const Reference& bias) {
      for (int64_t first = 0; first < kCount; first += kWidth) {
        const std::span row(&x[first], kWidth);
        double mean = 0, square = 0;
        for (const double value : row) mean += centred ? value / kWidth : 0;
        for (const double value : row) square += (value - mean) * (value - mean) / kWidth;
        for (int64_t i = 0; i < kWidth; ++i)
          row[i] =
              (row[i] - mean) * weight[i] / std::sqrt(square + 0.125) + (centred ? bias[i] : 0);
      }
      return x;
    };
    Stored x(RandomValues(kCount), bf16), dy(RandomValues(kCount), !bf16);
    Stored y(Values(kCount), !bf16), dx(RandomValues(kCount), bf16);
    const Values weight = RandomValues(kWidth), bias = RandomValues(kWidth);
    const Reference w = Widened(weight), b = Widened(bias);
    Values dweight(kWidth), dbias(kWidth);
    const NormRows rows{kRows, kWidth, 0.125, weight.data(), centred ? bias.data() : nullptr};
    GetParam().norm(rows, x.Data(), y.Data());
    GetParam().norm_backward(rows, x.Data(),
                             {dy.Data(), dx.Data(), /*adds=*/bf16, dweight.data(), dbias.data()});
    EXPECT_TRUE(y.Holds(norm(x.exact, w, b)));
    Reference wanted =
        Gradient([&](const Reference& it) { return norm(it, w, b); }, x.exact, dy.exact);
    for (int64_t i = 0; bf16 && i < kCount; ++i) wanted[i] += dx.exact[i];
    EXPECT_TRUE(dx.Holds(wanted));
    EXPECT_TRUE(Near(
        dweight, Gradient([&](const Reference& it) { return norm(x.exact, it, b); }, w, dy.exact)));
    EXPECT_TRUE(Near(
        dbias, Gradient([&](const Reference& it) { return norm(x.exact, w, it); }, b, dy.exact)));
  }
}

TEST_P(KernelTest, Rotate) {
  constexpr int64_t kHeads = 3, kPairs = kLine + 3;
  const Values cosines = RandomValues(kPairs), sines = RandomValues(kPairs);
  const Function turn = [&](const Reference& x) {
    Reference y(x.size());
    for (size_t i = 0; i < x.size(); ++i) {
      const double other = i / kPairs % 2 == 0 ? -x[i + kPairs] : x[i - kPairs];
      y[i] = x[i] * cosines[i % kPairs] + other * sines[i % kPairs];
    }
    return y;
  };
  for (const bool bf16 : {false, true}) {
    for (const bool back : {false, true}) {
      Stored x(RandomValues(kHeads * 2 * kPairs), bf16);
      GetParam().rotate({kHeads, kPairs, cosines.data(), sines.data()}, back, x.Data());
      EXPECT_TRUE(x.Holds(back ? Gradient(turn, x.exact, x.exact) : turn(x.exact)));
    }
  }
}

TEST_P(KernelTest, Gate) {
  constexpr int64_t kCount = 2 * kLine + 7;
  using enum model::Function;
  for (const model::Function function : {kSilu, kGeluTanh, kGelu}) {
    const auto gate = [&](Reference all, const Reference& up) {
      for (size_t i = 0; double& x : all) {
        const double inner = std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x);
        const double step = function == kGelu ? std::erf(x / std::numbers::sqrt2)
                                              : std::tanh(function == kSilu ? x / 2 : inner);
        x *= up[i++] * (1 + step) / 2;
      }
      return all;
    };
    for (const int form : {0, 1, 2, 3}) {
      const bool bf16 = form % 2 == 1, gated = form > 1;
      Values wide = RandomValues(kCount);
      for (float& value : wide) value *= 6;
      std::ranges::copy(Values{0, 200, -200}, wide.begin());
      Stored x(wide, bf16), up(gated ? RandomValues(kCount) : Values(kCount, 1), bf16);
      Stored dy(RandomValues(kCount), bf16), y = dy, dx = dy, dup = dy;
      const Gate given{{function}, kCount, x.Data(), gated ? up.Data() : Reals()};
      GetParam().gate(given, y.Data());
      GetParam().gate_backward(given, dy.Data(), /*adds=*/false, dx.Data(), dup.Data());
      EXPECT_TRUE(y.Holds(gate(x.exact, up.exact)));
      EXPECT_TRUE(dx.Holds(
          Gradient([&](const Reference& it) { return gate(it, up.exact); }, x.exact, dy.exact)));
      EXPECT_TRUE(dup.Holds(gated ? gate(x.exact, dy.exact) : dy.exact));
    }
  }
}

TEST_P(KernelTest, CrossEntropy) {
  for (const int64_t count : {3, 32, 101}) {
    const int64_t label = count - 1;
    const Function loss = [&](const Reference& logits) {
      double sum = 0;
      for (const double logit : logits) sum += std::exp(logit);
      return Reference{std::log(sum) - logits[label]};
    };
    for (const bool bf16 : {false, true}) {
      Values wide = RandomValues(count), scratch(Padded(count));
      for (float& value : wide) value = 100 + 4 * value;
      Stored logits(wide, bf16);
      const RowScore score =
          GetParam().cross_entropy(logits.Data(), count, label, 3, scratch.data());
      EXPECT_TRUE(Near({score.loss}, loss(logits.exact)));
      EXPECT_EQ(score.best, std::ranges::max_element(logits.exact) - logits.exact.begin());
      EXPECT_TRUE(logits.Holds(Gradient(loss, logits.exact, {3})));
    }
  }
}

}  // namespace
}  // namespace trainbench::worker
