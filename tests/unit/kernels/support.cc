#include "tests/unit/kernels/support.h"

#include <cmath>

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

}  // namespace trainbench::worker
