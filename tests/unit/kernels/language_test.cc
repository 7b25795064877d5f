#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <numbers>

#include "tests/unit/kernels/support.h"

namespace trainbench::worker {
namespace {

// Holds values as floats or as bfloat16. `exact` has them after any rounding.
struct Stored {
  Stored(Values values, bool is_bf16) : floats(std::move(values)), bf16(is_bf16) {
    for (const float value : floats) halves.push_back(std::bit_cast<uint32_t>(value) >> 16);
    exact = Widened(Read());
  }

  Reals Data() { return bf16 ? Reals{halves.data(), true} : Reals{floats.data()}; }
  Values Read() const {
    Values values = floats;
    for (size_t i = 0; bf16 && i < values.size(); ++i)
      values[i] = std::bit_cast<float>(uint32_t{halves[i]} << 16);
    return values;
  }
  testing::AssertionResult Holds(const Reference& wanted) const {
    return Near(Read(), wanted, bf16 ? 4e-3 : 2e-5);
  }

  Values floats;
  std::vector<uint16_t> halves;
  bool bf16;
  Reference exact;
};

using Function = std::function<Reference(const Reference&)>;

// Returns the gradient at x of the sum of f(x) * dy, by central differences.
Reference Gradient(const Function& f, Reference x, const Reference& dy) {
  Reference gradient(x.size());
  for (size_t i = 0; i < x.size(); ++i) {
    for (const double step : {1e-5, -1e-5}) {
      const double kept = std::exchange(x[i], x[i] + step);
      const Reference y = f(x);
      x[i] = kept;
      for (size_t j = 0; j < y.size(); ++j) gradient[i] += y[j] * dy[j] / (2 * step);
    }
  }
  return gradient;
}

TEST_P(KernelTest, RmsNorm) {
  constexpr int64_t kRows = 3, kWidth = 3 * kLine, kCount = kRows * kWidth;
  const auto norm = [](Reference x, const Reference& weight) {
    for (int64_t first = 0; first < kCount; first += kWidth) {
      double mean = 0;
      for (int64_t i = 0; i < kWidth; ++i) mean += x[first + i] * x[first + i] / kWidth;
      for (int64_t i = 0; i < kWidth; ++i) x[first + i] *= weight[i] / std::sqrt(mean + 0.125);
    }
    return x;
  };
  for (const bool bf16 : {false, true}) {
    Stored x(RandomValues(kCount), bf16), dy(RandomValues(kCount), !bf16);
    Stored y(Values(kCount), !bf16), dx(Values(kCount), bf16);
    const Values weight = RandomValues(kWidth);
    Values dweight(kWidth);
    const NormRows rows{kRows, kWidth, 0.125, weight.data()};
    GetParam().rms_norm(rows, x.Data(), y.Data());
    GetParam().rms_norm_backward(rows, x.Data(), dy.Data(), dx.Data(), dweight.data());
    EXPECT_TRUE(y.Holds(norm(x.exact, Widened(weight))));
    EXPECT_TRUE(dx.Holds(Gradient([&](const Reference& it) { return norm(it, Widened(weight)); },
                                  x.exact, dy.exact)));
    EXPECT_TRUE(Near(dweight, Gradient(std::bind_front(norm, x.exact), Widened(weight), dy.exact)));
  }
}

TEST_P(KernelTest, Rotate) {
  constexpr int64_t kHeads = 3, kPairs = 2 * kLine;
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
  constexpr int64_t kCount = 3 * kLine;
  for (const model::Function function : {model::Function::kSilu, model::Function::kGeluTanh}) {
    const auto gate = [&](Reference all, const Reference& up) {
      for (size_t i = 0; double& x : all) {
        const double inner = std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x);
        x *= up[i++] * (1 + std::tanh(function == model::Function::kSilu ? x / 2 : inner)) / 2;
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
      const Gate given{function, kCount, x.Data(), gated ? up.Data() : Reals()};
      GetParam().gate(given, y.Data());
      GetParam().gate_backward(given, dy.Data(), dx.Data(), dup.Data());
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
