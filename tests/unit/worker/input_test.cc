#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <filesystem>
#include <map>
#include <numeric>

#include "agent/worker/failure.h"
#include "agent/worker/input/dataset.h"
#include "agent/worker/input/prefetcher.h"
#include "common/base/files.h"
#include "common/base/random.h"

namespace trainbench::worker {
namespace {

using ::testing::ElementsAreArray;

std::string BytesOf(const Array& array, int64_t rows) {
  return {reinterpret_cast<const char*>(array.values.get()),
          static_cast<size_t>(rows * array.RowBytes())};
}

TEST(ScheduleTest, TheRanksSharesMakeUpEachBatchOfOneRank) {
  const struct {
    const char* name;
    int64_t samples, batch;
    int world;
  } cases[] = {
      {"everything divides", 24, 8, 2},
      {"the batch does not divide", 24, 8, 3},
      {"the last batch does not divide", 21, 8, 2},
      {"the last batch is smaller than the world", 18, 8, 4},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(c.name);
    Schedule alone(c.samples, c.batch, 0, 1, 5);
    std::vector<int64_t> taken(c.world);
    for (int64_t step = 0; step < 7; ++step) {
      std::vector<int64_t> rows;
      for (int rank = 0; rank < c.world; ++rank) {
        Schedule own(c.samples, c.batch, rank, c.world, 5);
        const Share share = own.ShareOf(step);
        for (const int64_t row : own.Rows(step, share)) rows.push_back(row);
        EXPECT_EQ(own.ComputedShareOf(step).count, std::max<int64_t>(share.count, 1));
        EXPECT_EQ(own.SamplesIn(step, 1), share.count);
        EXPECT_EQ(own.SamplesIn(0, step + 1), taken[rank] += share.count);
      }
      EXPECT_THAT(rows, ElementsAreArray(alone.Rows(step, alone.ShareOf(step))));
    }
  }
}

TEST(ScheduleTest, EachEpochHasTheSeedsOwnOrder) {
  Schedule schedule(100, 30, 0, 1, 5);
  for (const int epoch : {2, 0, 1}) {
    EXPECT_THAT(schedule.Order(4 * epoch + 3),
                ElementsAreArray(Random(5, Stream::kOrder, epoch).Permutation(100)));
  }
}

TEST(ScheduleTest, AnOrderDrawnOnDemandIsAShuffleOfAnySize) {
  for (const int64_t samples : {1, 2, 3, 16, 17, 1000}) {
    Schedule schedule(samples, samples, 0, 1, 5);
    schedule.DrawOnDemand();
    std::vector<int64_t> all(samples);
    std::iota(all.begin(), all.end(), 0);
    EXPECT_TRUE(std::ranges::is_permutation(schedule.Rows(3, {0, samples}), all)) << samples;
  }
  constexpr int64_t kSamples = int64_t{10} << 32;
  Schedule schedule(kSamples, 10'000, 0, 1, 5);
  schedule.DrawOnDemand();
  std::vector<int> by_tenth(10);
  for (const int64_t row : schedule.Rows(0, schedule.ShareOf(0))) ++by_tenth.at(row >> 32);
  EXPECT_THAT(by_tenth, testing::Each(testing::AllOf(testing::Gt(880), testing::Lt(1120))));
}

TEST(PrefetcherTest, DeliversTheSchedulesRowsInOrderAcrossEpochs) {
  Samples samples{Array::Allocate(Type::kInt64, {50}), Array::Allocate(Type::kInt64, {50})};
  for (int64_t row = 0; row < 50; ++row) {
    samples.inputs.Row<int64_t>(row)[0] = row;
    samples.labels.Row<int64_t>(row)[0] = -row;
  }
  const Array memory = Array::Allocate(Type::kInt64, {6, 8});
  std::vector<Prefetcher::Slot> slots;
  for (const int slot : {0, 1, 2}) {
    slots.push_back({memory.Row<std::byte>(slot).data(), memory.Row<std::byte>(3 + slot).data()});
  }
  Schedule schedule(50, 16, 1, 2, 9);
  Prefetcher prefetcher(samples, schedule, slots, 2);
  for (int64_t step = 2; step < 200; ++step) {
    const size_t slot = prefetcher.Await();
    EXPECT_TRUE(prefetcher.Ready());
    const auto rows = schedule.Rows(step, schedule.ShareOf(step));
    ASSERT_THAT(memory.Row<int64_t>(slot).first(rows.size()), ElementsAreArray(rows));
    ASSERT_EQ(memory.Row<int64_t>(3 + slot)[0], -rows[0]);
    prefetcher.Release();
  }
}

TEST(SyntheticTest, ASampleDependsOnSeedSplitAndNumberAlone) {
  using model::DataKind;
  for (const auto& [kind, shape] : {std::pair{DataKind::kImages, model::Shape{3, 9, 5}},
                                    {DataKind::kNormalValues, {21}},
                                    {DataKind::kCountingTokens, {9}},
                                    {DataKind::kMarkovTokens, {9}}}) {
    const model::Model model{.data = {.kind = kind, .shape = shape, .classes = 7}};
    const auto draw = [&](uint64_t seed, DataSplit split, int64_t count, int threads) {
      const Samples samples = DrawSamples(model, seed, split, count, threads);
      return BytesOf(samples.inputs, 10) + BytesOf(samples.labels, 10);
    };
    const std::string first = draw(1, DataSplit::kTrain, 10, 1);
    EXPECT_EQ(first, draw(1, DataSplit::kTrain, 17, 3));
    EXPECT_NE(first, draw(2, DataSplit::kTrain, 10, 1));
    EXPECT_NE(first, draw(1, DataSplit::kTest, 10, 1));
  }
}

// Counting stands in for a model: first of single tokens, and then of pairs.
TEST(SyntheticTest, WhatMarkovTokensTeachHoldsForTheTestSplit) {
  for (const int64_t vocabulary : {8192, 151'936}) {
    const model::Model model{
        .data = {.kind = model::DataKind::kMarkovTokens, .shape = {256}, .classes = vocabulary},
        .objective = model::Objective::kNextToken};
    const auto for_each_pair = [&](DataSplit split, int64_t count, const auto& visit) {
      const Samples samples = DrawSamples(model, 1, split, count, 1);
      for (int64_t i = 0; i < count * 256; ++i) {
        visit(samples.inputs.Row<int64_t>(i / 256)[i % 256],
              samples.labels.Row<int64_t>(i / 256)[i % 256]);
      }
    };
    std::vector<double> as_input(vocabulary), as_label(vocabulary);
    std::map<std::pair<int64_t, int64_t>, double> pairs;
    for_each_pair(DataSplit::kTrain, 200, [&](int64_t token, int64_t next) {
      ++as_input.at(token), ++as_label.at(next), ++pairs[{token, next}];
    });
    double single_loss = 0, pair_loss = 0;
    for_each_pair(DataSplit::kTest, 16, [&](int64_t token, int64_t next) {
      const double single = 0.9 * as_label[next] / (200 * 256) + 0.1 / vocabulary;
      single_loss -= std::log(single) / (16 * 256);
      pair_loss -=
          std::log((pairs[{token, next}] + 4 * single) / (as_input[token] + 4)) / (16 * 256);
    });
    EXPECT_LT(single_loss, std::log(vocabulary) - 2);
    EXPECT_LT(pair_loss, single_loss - 1.5);
    EXPECT_GT(pair_loss, 2);
  }
}

TEST(NpyTest, ReadsWhatItWritesAndRefusesEveryCutAndSurvivesEveryMutation) {
  const std::filesystem::path path = testing::TempDir() + RandomHex(8) + ".npy";
  const Array array = Array::Allocate(Type::kInt64, {3, 2});
  std::iota(array.Row<int64_t>(0).data(), array.Row<int64_t>(3).data(), 1);
  WriteNpy(path, array);
  EXPECT_EQ(MapNpy(path).shape, array.shape);
  EXPECT_EQ(BytesOf(MapNpy(path), 3), BytesOf(array, 3));

  const std::string whole = *ReadFile(path);
  const Random random(1, Stream::kSubset);
  for (size_t at = 0; at < whole.size(); ++at) {
    WriteFileAtomically(path, whole.substr(0, at));
    EXPECT_THROW(MapNpy(path), Failure) << at;
    std::string mutated = whole;
    mutated[at] = at % 2 ? '9' : static_cast<char>(random.Below(at, 256));
    WriteFileAtomically(path, mutated);
    try {
      EXPECT_LE(MapNpy(path).Bytes(), std::ssize(whole));
    } catch (const Failure& failure) {
      EXPECT_EQ(failure.reason, Reason::kBadData);
    }
  }
  std::filesystem::remove(path);
}

TEST(ScheduleTest, DrawingAheadChangesNoOrder) {
  Schedule plain(5000, 2000, 0, 1, 7), ahead = plain;
  ahead.DrawAhead();
  ASSERT_GT(ahead.EpochsPerBlock(), 1);
  const int64_t block = 3 * ahead.EpochsPerBlock();
  for (const int64_t step : {int64_t{0}, block - 1, block, 2 * block + 4, 9 * block, int64_t{3}}) {
    EXPECT_TRUE(std::ranges::equal(ahead.Order(step), plain.Order(step))) << step;
  }
}

}  // namespace
}  // namespace trainbench::worker
