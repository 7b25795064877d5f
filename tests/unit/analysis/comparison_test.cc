#include "coordinator/client/analysis/comparison.h"

#include <gtest/gtest.h>

#include "coordinator/statistics/statistics.h"

namespace trainbench::analysis {
namespace {

struct Measured {
  std::string work;
  Cell rate;
  int64_t ranks = 1;
  int64_t global_batch = 64;
  int64_t runs = 3;
};

Table CompareCases(const std::vector<Measured>& cases) {
  Table table{{"case_id", "work_hash", "samples_per_s", "runs", "log_deviation", "ranks", "threads",
               "global_batch", "batch_per_rank", "device", "hardware", "engine", "tuning",
               "precision", "no_graph", "length", "smt"}};
  for (const Measured& c : cases) {
    table.rows.push_back({"x-c" + std::to_string(table.rows.size() + 1), c.work, c.rate, c.runs,
                          0.02, c.ranks, int64_t{8} / c.ranks, c.global_batch,
                          c.global_batch / c.ranks, "cuda"});
    table.rows.back().resize(table.columns.size());
  }
  return Compare(table, {}, {}, "");
}

TEST(CompareTest, RanksOnlyGoodRunsOfOneWork) {
  const Table t = CompareCases({{"a", Cell()},
                                {"a", 100.0},
                                {"a", 200.0},
                                {"a", 101.0},
                                {"b", 5.0},
                                {.work = "a", .rate = 50.0, .runs = 1}});
  const auto at = [&](int row, const char* column) { return t.At(t.rows[row], column); };
  EXPECT_EQ(at(0, "verdict"), Cell());
  EXPECT_EQ(at(1, "verdict"), Cell("baseline"));
  EXPECT_EQ(at(2, "verdict"), Cell("faster"));
  EXPECT_NEAR(*NumberOf(at(2, "speedup")), 2, 1e-12);
  EXPECT_NEAR(*NumberOf(at(2, "time_saved")), 0.5, 1e-12);
  EXPECT_EQ(at(3, "verdict"), Cell("no clear difference"));
  EXPECT_EQ(at(4, "verdict"), Cell("baseline"));
  EXPECT_EQ(at(5, "speedup_low"), Cell());
}

TEST(CompareTest, ScalingIsAgainstTheSmallestCase) {
  const Table t = CompareCases({{"a", 300.0, 4, 256}, {"a", 100.0}, {"a", 120.0, 2, 64}});
  EXPECT_EQ(t.At(t.rows[1], "verdict"), Cell("baseline"));
  EXPECT_DOUBLE_EQ(*NumberOf(t.At(t.rows[0], "scaling_efficiency")), 0.75);  // Weak.
  EXPECT_DOUBLE_EQ(*NumberOf(t.At(t.rows[2], "scaling_efficiency")), 0.6);   // Strong.
}

TEST(CompareTest, SeekersOfAnAccuracyAreRankedByTheirTimeToIt) {
  Table cases = CompareCases({{"a", 100.0}, {"a", 100.0}, {"a", 900.0}});
  cases = cases.Select(
      {cases.columns.begin(), cases.columns.begin() + cases.Index("baseline_case_id")});
  for (Row& row : cases.rows) row[cases.Index("length")] = "until accuracy 0.5 (3 epochs)";
  const Table runs{{"case_id", "train_s", "reason", "round", "pairing"},
                   {{"x-c1", 9.0, "accuracy_not_reached", 1.0, {}},
                    {"x-c2", 8.0, {}, 1.0, {}},
                    {"x-c3", 4.0, {}, 1.0, {}}}};
  const Table t = Compare(cases, {}, runs, "");
  EXPECT_EQ(t.At(t.rows[0], "verdict"), Cell("not reached"));
  EXPECT_EQ(t.At(t.rows[1], "verdict"), Cell("baseline"));
  EXPECT_DOUBLE_EQ(*NumberOf(t.At(t.rows[2], "speedup")), 2);
}

TEST(StatisticsTest, NamesOnlyAClearStraggler) {
  EXPECT_FALSE(FindStraggler({1.0, 1.1, 0.95}));
  EXPECT_EQ(FindStraggler({1.0, 1.5, 1.0})->rank, 1);
}

}  // namespace
}  // namespace trainbench::analysis
