#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <numbers>

#include "agent/worker/failure.h"
#include "tests/unit/kernels/support.h"

namespace trainbench::worker {
namespace {

using model::Algorithm;
using model::Function;

constexpr int64_t kCount = 3 * kLine;
constexpr Block kBlocks[] = {{1, 16, 16}, {7, 48, 64}, {37, 32, 48}};
constexpr model::Activation kActivations[] = {
    {Function::kRelu},    {Function::kLeakyRelu, 0.2}, {Function::kGelu},    {Function::kTanh},
    {Function::kSigmoid}, {Function::kSilu},           {Function::kGeluTanh}};

double Apply(model::Activation activation, double x) {
  switch (activation.function) {
    case Function::kRelu:
    case Function::kLeakyRelu:
      return x < 0 ? activation.slope * x : x;
    case Function::kGelu:
      return x * std::erfc(-x / std::numbers::sqrt2) / 2;
    case Function::kTanh:
      return std::tanh(x);
    case Function::kSilu:
      return x / (1 + std::exp(-x));
    case Function::kGeluTanh:
      return x / (1 + std::exp(-std::sqrt(8 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    case Function::kSigmoid:
      break;
  }
  return 1 / (1 + std::exp(-x));
}

TEST_P(KernelTest, Activate) {
  Values x = RandomValues(100 * kLine);
  for (float& value : x) value *= 12;
  std::ranges::copy(Values{0, 1e-20F, 90, -90, 1e30F, -1e30F, NAN}, x.begin());
  for (const model::Activation activation : kActivations) {
    Values y(x.size());
    Reference wanted(x.size());
    for (size_t i = 0; i < x.size(); ++i) wanted[i] = Apply(activation, x[i]);
    GetParam().activate(activation, x.data(), std::ssize(x), y.data());
    EXPECT_TRUE(Near(y, wanted, 3e-7)) << static_cast<int>(activation.function);
  }
}

TEST_P(KernelTest, TanhKeepsItsDigitsNearZero) {
  Values x(kCount), y(kCount);
  for (int i = 0; i < kCount; ++i) x[i] = std::pow(-0.6, i);
  GetParam().activate({Function::kTanh}, x.data(), kCount, y.data());
  for (int i = 0; i < kCount; ++i) EXPECT_NEAR(y[i] / std::tanh(double{x[i]}), 1, 5e-7) << x[i];
}

TEST_P(KernelTest, ActivateBackward) {
  constexpr double kStep = 1e-8;
  const Values x = RandomValues(kCount), dy = RandomValues(kCount), addend = RandomValues(kCount);
  for (const model::Activation activation : kActivations) {
    for (const bool adds : {false, true}) {
      Values y(kCount), dx(kCount);
      Reference wanted(kCount);
      for (int64_t i = 0; i < kCount; ++i) {
        y[i] = Apply(activation, x[i]);
        const double rise = Apply(activation, x[i] + kStep) - Apply(activation, x[i]);
        wanted[i] = (adds ? addend[i] : 0) + dy[i] * rise / kStep;
      }
      GetParam().activate_backward(activation, x.data(), y.data(), dy.data(),
                                   adds ? addend.data() : nullptr, kCount, dx.data());
      EXPECT_TRUE(Near(dx, wanted)) << static_cast<int>(activation.function);
    }
  }
}

TEST_P(KernelTest, AddScaled) {
  const Values x = RandomValues(kCount), addend = RandomValues(kCount);
  Values scaled(kCount), rectified(kCount);
  Reference wanted_scaled(kCount), wanted_rectified(kCount);
  for (int64_t i = 0; i < kCount; ++i) {
    wanted_scaled[i] = 0.5 * x[i];
    wanted_rectified[i] = std::max(0.5 * x[i] + addend[i], 0.0);
  }
  GetParam().add_scaled(x.data(), 0.5F, nullptr, false, kCount, scaled.data());
  GetParam().add_scaled(x.data(), 0.5F, addend.data(), true, kCount, rectified.data());
  EXPECT_TRUE(Near(scaled, wanted_scaled));
  EXPECT_TRUE(Near(rectified, wanted_rectified));
}

void CheckPool(const Kernels& kernels, size_t size, bool relu, bool add) {
  std::vector<Values> sources(size), targets(size);
  std::vector<const float*> source_starts(size);
  std::vector<float*> target_starts(size);
  for (size_t place = 0; place < size; ++place) {
    sources[place] = RandomValues(kCount);
    sources[place][0] = 0.5F;  // The first of equal values must win.
    targets[place] = RandomValues(kCount);
    source_starts[place] = sources[place].data();
    target_starts[place] = targets[place].data();
  }
  sources[size / 2][1] = NAN;
  Reference wanted(kCount, relu ? 0 : -INFINITY);
  std::vector<Winner> wanted_winners(kCount, kNoWinner), winners(kCount);
  for (int64_t i = 0; i < kCount; ++i) {
    for (size_t place = 0; place < size; ++place) {
      if (sources[place][i] > wanted[i] || std::isnan(sources[place][i])) {
        wanted[i] = sources[place][i];
        wanted_winners[i] = place;
      }
    }
  }
  for (Winner* kept : {static_cast<Winner*>(nullptr), winners.data()}) {
    Values out(kCount);
    kernels.largest(source_starts, relu, kCount, out.data(), kept);
    EXPECT_TRUE(Near(out, wanted, 0));
  }
  EXPECT_EQ(winners, wanted_winners);

  const Values gradient = RandomValues(kCount);
  const std::vector<Values> before = targets;
  kernels.route(gradient.data(), winners.data(), target_starts, add, kCount);
  for (size_t place = 0; place < size; ++place) {
    for (int64_t i = 0; i < kCount; ++i) {
      wanted[i] = (add ? before[place][i] : 0) + (winners[i] == place ? gradient[i] : 0);
    }
    EXPECT_TRUE(Near(targets[place], wanted));
  }
}

TEST_P(KernelTest, LargestAndRoute) {
  for (const size_t size : {1, 4, 9}) {
    SCOPED_TRACE(size);
    CheckPool(GetParam(), size, /*relu=*/true, /*add=*/false);
    CheckPool(GetParam(), size, /*relu=*/false, /*add=*/true);
  }
}

TEST_P(KernelTest, AddRowsAndMoments) {
  for (const Block block : kBlocks) {
    const Values x = RandomValues(Extent(block)), x_centre = RandomValues(block.columns);
    const Values y = RandomValues(Extent(block)), y_centre = RandomValues(block.columns);
    Values totals = RandomValues(block.columns), sums = totals, products = totals;
    Reference wanted_totals = Widened(totals), wanted_sums = wanted_totals;
    Reference wanted_products = wanted_totals;
    for (int64_t row = 0; row < block.rows; ++row) {
      for (int64_t n = 0, at = row * block.pitch; n < block.columns; ++n, ++at) {
        wanted_totals[n] += x[at];
        wanted_sums[n] += x[at] - x_centre[n];
        wanted_products[n] += (x[at] - x_centre[n]) * (y[at] - y_centre[n]);
      }
    }
    GetParam().add_rows(x.data(), block, totals.data());
    GetParam().add_moments(x.data(), x_centre.data(), y.data(), y_centre.data(), block, sums.data(),
                           products.data());
    EXPECT_TRUE(Near(totals, wanted_totals)) << block.rows;
    EXPECT_TRUE(Near(sums, wanted_sums)) << block.rows;
    EXPECT_TRUE(Near(products, wanted_products)) << block.rows;
  }
}

TEST_P(KernelTest, Blend) {
  for (const Block block : kBlocks) {
    const int64_t size = Extent(block);
    const Values x = RandomValues(size), y = RandomValues(size), addend = RandomValues(size);
    const Values centre = RandomValues(block.columns), scale = RandomValues(block.columns);
    const Values shift = RandomValues(block.columns), y_scale = RandomValues(block.columns);
    Values rectified(size), mixed(size);
    Reference wanted_rectified(size), wanted_mixed(size);
    for (int64_t row = 0; row < block.rows; ++row) {
      for (int64_t n = 0, at = row * block.pitch; n < block.columns; ++n, ++at) {
        const double value = (x[at] - centre[n]) * scale[n] + shift[n];
        wanted_rectified[at] = std::max(value, 0.0);
        wanted_mixed[at] = value + y[at] * y_scale[n] + addend[at];
      }
    }
    GetParam().blend(
        {x.data(), centre.data(), scale.data(), shift.data(), nullptr, nullptr, nullptr, true},
        block, rectified.data());
    GetParam().blend({x.data(), centre.data(), scale.data(), shift.data(), y.data(), y_scale.data(),
                      addend.data()},
                     block, mixed.data());
    EXPECT_TRUE(Near(rectified, wanted_rectified)) << block.rows;
    EXPECT_TRUE(Near(mixed, wanted_mixed)) << block.rows;
  }
}

// Returns the direction of one weight's update, by the formulas of torch.optim.
double Direction(const model::Optimizer& o, int64_t step, double gradient, double& mean,
                 double& square) {
  switch (o.algorithm) {
    case Algorithm::kAdam:
      mean = o.beta1 * mean + (1 - o.beta1) * gradient;
      square = o.beta2 * square + (1 - o.beta2) * gradient * gradient;
      return mean / (1 - std::pow(o.beta1, step)) /
             (std::sqrt(square / (1 - std::pow(o.beta2, step))) + o.epsilon);
    case Algorithm::kRmsProp:
      square = o.decay * square + (1 - o.decay) * gradient * gradient;
      gradient /= std::sqrt(square) + o.epsilon;
      break;
    case Algorithm::kSgd:
      break;
  }
  mean = o.momentum * mean + gradient;
  return mean;
}

TEST_P(KernelTest, Update) {
  const model::Optimizer cases[] = {{Algorithm::kSgd, 0.1},
                                    {Algorithm::kSgd, 0.1, 0.9},
                                    {Algorithm::kRmsProp, 0.1},
                                    {Algorithm::kRmsProp, 0.1, 0.5},
                                    {Algorithm::kAdam, 0.1}};
  Values mask(kCount, 1);
  mask[5] = 0;
  for (const model::Optimizer& optimizer : cases) {
    Values weights = RandomValues(kCount), means(kCount), squares(kCount);
    Reference wanted = Widened(weights), wanted_means(kCount), wanted_squares(kCount);
    for (int64_t step = 1; step <= 3; ++step) {
      const Values gradients = RandomValues(kCount);
      const UpdateRule rule(optimizer, step);
      const bool masked = step == 2;
      GetParam().update(rule,
                        {weights.data(), gradients.data(), masked ? mask.data() : nullptr,
                         rule.KeepsMeans() ? means.data() : nullptr,
                         rule.KeepsSquares() ? squares.data() : nullptr},
                        kCount);
      for (int64_t i = 0; i < kCount; ++i) {
        const double gradient = gradients[i] * (masked ? mask[i] : 1);
        wanted[i] -= optimizer.learning_rate *
                     Direction(optimizer, step, gradient, wanted_means[i], wanted_squares[i]);
      }
    }
    EXPECT_TRUE(Near(weights, wanted)) << &optimizer - cases;
  }
}

TEST_P(KernelTest, Exponentiate) {
  for (const int64_t count : {1, 16, 37}) {
    Values x = RandomValues(Padded(count));
    for (float& value : x) value = 200 + 50 * value;
    x[count / 2] = x[count - 1] = 251;
    Reference wanted(x.size());
    double sum = 0;
    for (int64_t i = 0; i < count; ++i) {
      wanted[i] = std::exp(x[i] - 251.0);
      sum += wanted[i];
    }
    const Exponentials found = GetParam().exponentiate(x.data(), count);
    EXPECT_TRUE(Near(x, wanted, 2e-7)) << count;
    EXPECT_EQ(found.largest, 251);
    EXPECT_EQ(found.first_largest, count / 2);
    EXPECT_NEAR(found.sum, sum, 1e-5);
  }
}

TEST_P(KernelTest, ExponentiateShowsDivergence) {
  Values x = RandomValues(kCount);
  x[20] = NAN;
  EXPECT_TRUE(std::isnan(GetParam().exponentiate(x.data(), kCount).sum));
}

TEST(WidthTest, IsTheNarrowerOfTheCallersAndTheEnvironments) {
  constexpr const char* kVariable = "TRAINBENCH_VECTOR_BITS";
  setenv(kVariable, "128", 1);
  EXPECT_EQ(AllowedKernels().bits, 128);
  setenv(kVariable, "512", 1);
  EXPECT_EQ(AllowedKernels(128).bits, 128);
  setenv(kVariable, "wide", 1);
  EXPECT_THROW(AllowedKernels(), Failure);
  unsetenv(kVariable);
  EXPECT_EQ(AllowedKernels().bits, ChooseKernels(512).bits);
}

}  // namespace
}  // namespace trainbench::worker
