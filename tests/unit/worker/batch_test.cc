#include "agent/worker/batch.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "common/catalog/catalog.h"

namespace trainbench::worker {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

model::Model Bundled(const std::string& name) { return catalog::Lower(catalog::Bundled(name), {}); }

TEST(LargestBatchTest, FindsTheLimitWithoutTryingFarBeyondIt) {
  for (const int64_t limit : {0, 1, 2, 37, 64, 999, 1000, 5000}) {
    const auto fits = [&](int64_t batch) {
      EXPECT_LE(batch, std::clamp<int64_t>(4 * limit, 1, 1000));
      return batch <= limit;
    };
    EXPECT_EQ(LargestBatch(1, 1000, 0, fits), std::min<int64_t>(limit, 1000));
  }
}

TEST(LargestBatchTest, NeedsFewTrialsToComeWithinItsSlack) {
  for (const int64_t limit : {1, 5, 63, 1234, 2'000'000}) {
    int trials = 0;
    const int64_t found =
        LargestBatch(64, INT32_MAX, 0.02, [&](int64_t batch) { return ++trials, batch <= limit; });
    EXPECT_LE(found, limit);
    EXPECT_GE(found * 1.02, limit);
    EXPECT_LE(trials, 16) << limit;
  }
}

TEST(IndexLimitTest, KeepsTensorsWithin32BitsAndAttentionWithinTheGrid) {
  EXPECT_EQ(IndexLimit(Bundled("transformer-small")), 65'535);
  EXPECT_EQ(IndexLimit(Bundled("densenet121")), INT32_MAX / (256 * 56 * 56));
  EXPECT_EQ(IndexLimit(Bundled("gan")), INT32_MAX / (2 * 784));
  EXPECT_EQ(IndexLimit(Bundled("xmc")), INT32_MAX / 100'000);
}

class BatchSearchTest : public ::testing::Test {
 protected:
  // The GPU fails with `reason` beyond `limit` samples in all.
  int64_t Search(const std::string& workload, int64_t limit, Reason reason = Reason::kOutOfMemory) {
    const auto trial = [&](int64_t batch) {
      return batch <= limit ? std::nullopt : std::optional(Failure(reason, "it broke", ""));
    };
    return FindLargestGlobalBatch({spec, Bundled(workload), events, trial, least});
  }

  Spec spec{.device = run::Device::kCuda};
  std::string sent;
  Events events{[this](const std::string& line) { sent += line; }};
  std::function<int64_t(int64_t)> least = [](int64_t own) { return own; };
};

TEST_F(BatchSearchTest, SaysNothingWhenMemoryIsTheLimit) {
  EXPECT_NEAR(Search("resnet18", 1000), 990, 10);
  EXPECT_EQ(sent, "");
}

TEST_F(BatchSearchTest, NamesEveryOtherLimit) {
  EXPECT_EQ(Search("transformer-small", INT64_MAX), 65'535);
  EXPECT_THAT(sent, HasSubstr("kernels can index"));
  EXPECT_EQ(Search("resnet18", 10, Reason::kEngineError), 10);
  EXPECT_THAT(sent, HasSubstr("a batch of 11 fails: it broke"));
  spec.memory_limit_bytes = 1 << 30;
  EXPECT_LT(Search("fnn", INT64_MAX), (1 << 30) / 4000);
  EXPECT_THAT(sent, HasSubstr("the host's memory"));
}

TEST_F(BatchSearchTest, AFaultAtEveryBatchIsNoLackOfMemory) {
  EXPECT_THAT([&] { Search("fnn", 0, Reason::kEngineError); }, ThrowsMessage<Failure>("it broke"));
  EXPECT_THAT([&] { Search("fnn", 0); }, ThrowsMessage<Failure>(HasSubstr("even a batch of 1")));
}

}  // namespace
}  // namespace trainbench::worker
