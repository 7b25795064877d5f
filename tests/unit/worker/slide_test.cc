#include <gmock/gmock.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "agent/worker/engines/slide/hash_tables.h"
#include "agent/worker/input/sparse.h"
#include "common/base/random.h"

namespace trainbench::worker::slide {
namespace {

constexpr int64_t kLabels = 5000, kWidth = 64, kQueries = 40, kBest = 10;
constexpr size_t kActive = 250;

std::vector<int32_t> BestLabels(const float* query, const Floats& weights) {
  std::vector<float> products(kLabels);
  for (int64_t label = 0; label < kLabels; ++label) {
    products[label] =
        std::inner_product(query, query + kWidth, weights.Data() + label * kWidth, 0.0F);
  }
  std::vector<int32_t> labels(kLabels);
  std::iota(labels.begin(), labels.end(), 0);
  std::partial_sort(labels.begin(), labels.begin() + kBest, labels.end(),
                    [&](int32_t a, int32_t b) { return products[a] > products[b]; });
  return {labels.begin(), labels.begin() + kBest};
}

// Weights with no structure are the hardest case: the best are barely nearer than the rest.
TEST(HashTablesTest, RecallOfTheLargestProductsBeatsARandomSampleOfEqualSize) {
  const Floats weights(kLabels * kWidth), queries(kQueries * kWidth);
  Random(1, Stream::kWeights).FillNormal({weights.Data(), kLabels * kWidth});
  Random(2, Stream::kWeights).FillNormal({queries.Data(), kQueries * kWidth});
  std::for_each_n(queries.Data(), kQueries * kWidth, [](float& x) { x = std::max(x, 0.0F); });
  std::vector<std::vector<int32_t>> best;
  best.reserve(kQueries);
  for (int64_t i = 0; i < kQueries; ++i)
    best.push_back(BestLabels(queries.Data() + i * kWidth, weights));
  ThreadPool pool(2);

  const struct {
    const char* name;
    model::Sampling settings;
    int64_t bits;
  } cases[] = {
      {"SimHash", {.hashes = 6}, 512},
      {"SimHash, narrow vectors", {.hashes = 6}, 128},
      {"winner-take-all", {.hash = model::HashFamily::kWinnerTakeAll, .hashes = 2}, 512},
      {"winner-take-all, narrow vectors",
       {.hash = model::HashFamily::kWinnerTakeAll, .hashes = 2},
       256},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(c.name);
    const Kernels kernels = ChooseKernels(c.bits);
    HashTables tables(c.settings, kLabels, kWidth, 3, kernels);
    tables.Rebuild({weights.Data(), kLabels, kWidth}, pool);
    HashTables::Searcher searcher(tables);
    std::vector<uint32_t> buckets(tables.Tables() * kQueries);
    tables.Hash(searcher, {queries.Data(), kQueries, kWidth}, buckets.data(), kQueries);

    int hashed_hits = 0, random_hits = 0;
    for (int64_t i = 0; i < kQueries; ++i) {
      std::vector<int32_t> found;
      tables.Find(searcher, buckets.data() + i, kQueries, kActive, found);
      EXPECT_EQ(std::set(found.begin(), found.end()).size(), kActive);
      const Random random(i, Stream::kSubset);
      std::set<int32_t> sample;
      for (uint64_t draw = 0; sample.size() < found.size(); ++draw)
        sample.insert(random.Below(draw, kLabels));
      for (const int32_t label : best[i]) {
        hashed_hits += std::ranges::count(found, label);
        random_hits += sample.contains(label);
      }
    }
    std::cout << c.name << ": " << hashed_hits << " against " << random_hits << " of "
              << kQueries * kBest << '\n';
    EXPECT_GT(random_hits, 0);
    EXPECT_GT(hashed_hits, 3 * random_hits);
  }
}

TEST(HashTablesTest, ARebuildFollowsTheWeightsAndASearchKeepsWhatItWasGiven) {
  const Kernels kernels = ChooseKernels(512);
  ThreadPool pool(1);
  const Floats weights(kLabels * kWidth), query(kWidth);
  Random(1, Stream::kWeights).FillNormal({weights.Data(), kLabels * kWidth});
  Random(2, Stream::kWeights).FillNormal({query.Data(), kWidth});
  for (const model::HashFamily family :
       {model::HashFamily::kSimHash, model::HashFamily::kWinnerTakeAll}) {
    HashTables tables({.hash = family, .hashes = 8}, kLabels, kWidth, 3, kernels);
    HashTables::Searcher searcher(tables);
    std::vector<uint32_t> buckets(tables.Tables());
    tables.Hash(searcher, {query.Data(), 1, kWidth}, buckets.data(), 1);
    for (const int32_t twin : {4999, 17}) {
      float* const row = weights.Data() + twin * kWidth;
      const std::vector<float> before(row, row + kWidth);
      std::copy_n(query.Data(), kWidth, row);
      tables.Rebuild({weights.Data(), kLabels, kWidth}, pool);
      std::vector<int32_t> found = {5};
      tables.Find(searcher, buckets.data(), 1, 2, found);
      EXPECT_THAT(found, testing::ElementsAre(5, twin));
      tables.Find(searcher, buckets.data(), 1, 100, found);
      EXPECT_EQ(std::ranges::count(found, twin), 1);
      std::ranges::copy(before, row);
    }
  }
}

TEST(SparseSamplesTest, SyntheticLabelsHaveALongTail) {
  const model::Data data{
      .kind = model::DataKind::kSparse, .shape = {32768}, .classes = 100'000, .nonzeros = 32};
  constexpr int64_t kCount = 8192;
  const Samples samples = DrawSparseSamples(data, 0, DataSplit::kTest, kCount);
  ASSERT_EQ(samples.Count(), kCount);
  std::map<int64_t, int64_t> uses;
  for (int64_t row = 0; row < kCount; ++row) {
    const SparseSample sample = SparseSampleOf(samples, row);
    ASSERT_EQ(sample.features.size(), 32);
    for (const int64_t label : sample.labels) ++uses[label];
  }
  const auto commonest =
      std::ranges::max_element(uses, {}, [](const auto& use) { return use.second; });
  // Two labels a sample, each the commonest with the chance ln(11/10) / ln(10001).
  EXPECT_NEAR(static_cast<double>(commonest->second) / kCount, 0.0207, 0.005);
  EXPECT_GT(std::ranges::count(uses, 1, [](const auto& use) { return use.second; }), kCount / 2);
}

}  // namespace
}  // namespace trainbench::worker::slide
