#include "coordinator/client/analysis/comparison.h"

#include <gtest/gtest.h>

#include "coordinator/client/analysis/gate.h"
#include "coordinator/client/analysis/wording.h"
#include "tests/unit/analysis/rows.h"

namespace trainbench::analysis {
namespace {

struct Measurement {
  std::string work;
  Cell rate;
  int64_t ranks = 1;
  int64_t global_batch = 64;
  int64_t runs = 3;
};

std::vector<CaseRow> CasesOf(const std::vector<Measurement>& cases, const Fields& shared = {}) {
  std::vector<Fields> rows;
  rows.reserve(cases.size());
  for (const Measurement& c : cases) {
    rows.push_back({{"case_id", Concat("x-c", rows.size() + 1)},
                    {"work_hash", c.work},
                    {"samples_per_s", c.rate},
                    {"runs", c.runs},
                    {"ranks", c.ranks},
                    {"threads", 8 / c.ranks},
                    {"global_batch", c.global_batch},
                    {"batch_per_rank", c.global_batch / c.ranks},
                    {"device", "cuda"}});
  }
  return Rows<CaseRow>(rows, shared);
}

TEST(CompareTest, RanksOnlyGoodRunsOfOneWork) {
  const auto cases = CasesOf({{"a", Cell()},
                              {"a", 100.0},
                              {"a", 200.0},
                              {"a", 101.0},
                              {"b", 5.0},
                              {.work = "a", .rate = 50.0, .runs = 1}});
  const std::vector<Comparison> got = Compare(cases, {}, {}).comparisons;
  EXPECT_EQ(got[0].verdict, std::nullopt);
  EXPECT_EQ(got[1].verdict, Verdict::kBaseline);
  EXPECT_EQ(got[2].verdict, Verdict::kFaster);
  EXPECT_NEAR(got[2].speedup.value().value, 2, 1e-12);
  EXPECT_EQ(got[3].verdict, Verdict::kNoClearDifference);
  EXPECT_EQ(got[4].verdict, Verdict::kBaseline);
  EXPECT_EQ(got[5].verdict, Verdict::kNoInterval);
}

TEST(CompareTest, ScalingIsAgainstTheSmallestCase) {
  const auto cases = CasesOf({{"a", 300.0, 4, 256}, {"a", 100.0}, {"a", 120.0, 2, 64}});
  const std::vector<Comparison> got = Compare(cases, {}, {}).comparisons;
  EXPECT_EQ(got[1].verdict, Verdict::kBaseline);
  EXPECT_DOUBLE_EQ(got[0].scaling_efficiency.value(), 0.75);  // It scales weakly.
  EXPECT_DOUBLE_EQ(got[2].scaling_efficiency.value(), 0.6);   // It scales strongly.
}

TEST(CompareTest, SeekersOfAnAccuracyAreRankedByTheirTimeToIt) {
  const auto cases = CasesOf({{"a", 100.0}, {"a", 100.0}, {"a", 900.0}}, {{"ends_by", "accuracy"}});
  const auto runs = Rows<RunRow>({{{"train_s", 9.0}, {"reason", "accuracy_not_reached"}},
                                  {{"case_id", "x-c2"}, {"train_s", 8.0}},
                                  {{"case_id", "x-c3"}, {"train_s", 4.0}}},
                                 {{"samples_per_s", 1.0}});
  const std::vector<Comparison> got = Compare(cases, {}, RefsTo(runs)).comparisons;
  EXPECT_EQ(got[0].verdict, Verdict::kAccuracyNotReached);
  EXPECT_EQ(got[1].verdict, Verdict::kBaseline);
  EXPECT_DOUBLE_EQ(got[2].speedup.value().value, 2);
}

TEST(GroupingTest, AnOptionThatAnalysisDoesNotKnowKeepsCasesApart) {
  int unknown = 0;
  for (const auto& setting : scheduler::SettingColumns()) {
    if (setting.axis != Axis::kOther) continue;
    SCOPED_TRACE(setting.name);
    ++unknown;
    const GateSide before{OneRow<CaseRow>({{setting.name, 0}})};
    const GateSide after{OneRow<CaseRow>({{setting.name, 1}})};
    const CaseList both = {before.cases.data(), after.cases.data()};
    EXPECT_EQ(JudgeUpgrade(before, after, 0.05).rows.size(), 2);
    EXPECT_EQ(AlikeBut(both, {Axis::kThreads}).size(), 2);
    EXPECT_EQ(GroupBy(both, ScalingFamily).size(), 2);
    EXPECT_NE(Labels(both)[0], Labels(both)[1]);
  }
  EXPECT_GT(unknown, 0);
}

TEST(GroupingTest, AGroupIsNotNamedAfterTheNodeOfOneOfItsCases) {
  const auto rows = Rows<CaseRow>({{{"threads", 1}, {"node", "a"}},
                                   {{"threads", 1}, {"node", "b"}},
                                   {{"threads", 2}, {"node", "b"}}});
  EXPECT_EQ(GroupLabels({{rows.data(), &rows[1]}, {&rows[2]}}),
            (Words{"threads 1", "threads 2, b"}));
}

TEST(RowsTest, NullIsAbsentAndNeverZero) {
  EXPECT_EQ(OneRow<CaseRow>({{"threads", Cell()}})[0].threads, std::nullopt);
  EXPECT_EQ(OneRow<CaseRow>({{"device", Cell()}})[0].device, std::nullopt);
  EXPECT_THROW(OneRow<CaseRow>({{"ranks", Cell()}}), Error);
  EXPECT_THROW(OneRow<CaseRow>({{"state", "asleep"}}), Error);
}

TEST(StatisticsTest, NamesOnlyAClearStraggler) {
  EXPECT_FALSE(FindStraggler({1.0, 1.1, 0.95}));
  EXPECT_EQ(FindStraggler({1.0, 1.5, 1.0})->rank, 1);
}

}  // namespace
}  // namespace trainbench::analysis
