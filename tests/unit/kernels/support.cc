#include "tests/unit/kernels/support.h"

#include <bit>
#include <cmath>
#include <utility>

#include "common/base/random.h"

namespace trainbench::worker {
namespace {

std::vector<Kernels> AllKernels() {
  std::vector<Kernels> all = {KernelsWithWideTiles()};
  for (const int64_t bits : {128, 256, 512}) {
    const Kernels kernels = ChooseKernels(bits);
    if (kernels.bits == bits) all.push_back(kernels);
  }
  return all;
}

INSTANTIATE_TEST_SUITE_P(Widths, KernelTest, testing::ValuesIn(AllKernels()),
                         testing::PrintToStringParamName());

}  // namespace

Values RandomValues(int64_t count) {
  static uint64_t seed = 0;
  Values values(count);
  Random(++seed, Stream::kWeights).FillUniform(values, -1, 1);
  return values;
}

testing::AssertionResult Near(const Values& values, const Reference& wanted, double tolerance) {
  if (values.size() != wanted.size()) return testing::AssertionFailure() << "the sizes differ";
  for (size_t i = 0; i < values.size(); ++i) {
    if (std::isnan(values[i]) && std::isnan(wanted[i])) continue;
    if (std::abs(values[i] - wanted[i]) <= tolerance * (1 + std::abs(wanted[i]))) continue;
    return testing::AssertionFailure() << "[" << i << "] is " << values[i] << ", not " << wanted[i];
  }
  return testing::AssertionSuccess();
}

Stored::Stored(Values values, bool is_bf16) : floats(std::move(values)), bf16(is_bf16) {
  for (const float value : floats) halves.push_back(std::bit_cast<uint32_t>(value) >> 16);
  exact = Widened(Read());
}

Values Stored::Read() const {
  Values values = floats;
  for (size_t i = 0; bf16 && i < values.size(); ++i)
    values[i] = std::bit_cast<float>(uint32_t{halves[i]} << 16);
  return values;
}

Reference Gradient(const std::function<Reference(const Reference&)>& f, Reference x,
                   const Reference& dy) {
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

Team TeamInTurns(const Kernels& kernels, int threads) {
  return {kernels, threads, [threads](const Team::Work& work) {
            for (int thread = 0; thread < threads; ++thread) work(thread);
          }};
}

}  // namespace trainbench::worker
