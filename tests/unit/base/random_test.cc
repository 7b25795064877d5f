#include "common/base/random.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>

namespace trainbench {
namespace {

using ::testing::ElementsAre;

TEST(RandomTest, PhiloxGivesThePublishedKnownAnswers) {
  EXPECT_THAT(Philox({0, 0, 0, 0}, {0, 0}),
              ElementsAre(0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8));
  EXPECT_THAT(Philox({0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}, {0xa4093822, 0x299f31d0}),
              ElementsAre(0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1));
}

TEST(RandomTest, AnyPartCanBeDrawnAlone) {
  const Random random(7, Stream::kWeights, 3);
  std::vector<float> whole(23);
  std::vector<float> part(9);
  random.FillNormal(whole);
  random.FillNormal(part, 1, 5);
  EXPECT_EQ(part, std::vector(whole.begin() + 5, whole.begin() + 14));
}

TEST(RandomTest, SeedsStreamsAndSubstreamsDiffer) {
  const auto order = Random(1, Stream::kOrder).Permutation(50);
  EXPECT_NE(order, Random(2, Stream::kOrder).Permutation(50));
  EXPECT_NE(order, Random(1, Stream::kSubset).Permutation(50));
  EXPECT_NE(order, Random(1, Stream::kOrder, 1).Permutation(50));
  std::vector<int64_t> sorted(50);
  std::iota(sorted.begin(), sorted.end(), 0);
  EXPECT_TRUE(std::ranges::is_permutation(order, sorted));
}

TEST(RandomTest, NormalValuesHaveTheirMoments) {
  std::vector<float> values(100000);
  Random(0, Stream::kSyntheticData).FillNormal(values, 2);
  const auto count = static_cast<double>(values.size());
  EXPECT_NEAR(std::accumulate(values.begin(), values.end(), 0.0) / count, 0, 0.03);
  EXPECT_NEAR(std::inner_product(values.begin(), values.end(), values.begin(), 0.0) / count, 4,
              0.1);
}

}  // namespace
}  // namespace trainbench
