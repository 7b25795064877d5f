#include "coordinator/client/analysis/utilisation.h"

#include <gmock/gmock.h>

#include "coordinator/client/analysis/explanation_text.h"
#include "coordinator/client/analysis/published.h"
#include "tests/unit/analysis/rows.h"

namespace trainbench::analysis {
namespace {

using testing::ElementsAre, testing::HasSubstr;

TEST(PublishedTest, StandOnlyBesideTheSameModelLengthAndTask) {
  const auto sections = [](const Fields& changes) {
    return PublishedRates(
        RefsTo(OneRow<CaseRow>(changes, {{"param_count", 124'439'808},
                                         {"flops_per_sample", 854'438'400.0 * 1024},
                                         {"sequence_length", 1024.0},
                                         {"tokens_per_s", 600.0},
                                         {"ranks", 2}})));
  };
  const Table table = sections({}).at(0).table;
  EXPECT_EQ(NumberOf(table.rows.at(0).back()), 300);
  EXPECT_EQ(NumberOf(table.rows.at(1).back()), 218'000);
  // nanoGPT's own model has no biases, and 50,304 tokens.
  EXPECT_EQ(
      sections({{"param_count", 124'373'760}, {"flops_per_sample", 854'654'976.0 * 1024}}).size(),
      1);
  EXPECT_TRUE(sections({{"flops_per_sample", 854'438'400.0 * 1024 / 3}}).empty());
  EXPECT_TRUE(sections({{"sequence_length", 512.0}}).empty());
  EXPECT_TRUE(sections({{"param_count", 134'515'008}}).empty());
}

TEST(MfuNotesTest, NameEachSourceAndWhatIsMissing) {
  const auto cases =
      Rows<CaseRow>({{{"mfu", 0.4},
                      {"peak_flops_per_s", 2 * 989e12},
                      {"peak_source", "data sheet"},
                      {"ranks", 2}},
                     {{"case_id", "x-c2"},
                      {"mfu", 0.5},
                      {"peak_flops_per_s", 200e9},
                      {"peak_source", "measured"}},
                     {{"case_id", "x-c3"}, {"mfu_missing_reason", "it skips work"}}});
  EXPECT_THAT(
      MfuNotes(RefsTo(cases)),
      ElementsAre("MFU of c1 is a share of the data sheet's dense peak, 989 TFLOP/s per device.",
                  "MFU of c2 is a share of a measured peak, 200 GFLOP/s.",
                  "No MFU for c3: it skips work."));
}

TEST(ExplainTest, HoldsAScriptToTheTypeOfItsProductsAndElseToThePeakOfItsMfu) {
  const CaseRow row = OneRow<CaseRow>({{"work", "script"},
                                       {"requested_precision", Cell()},
                                       {"product_type", "bf16"},
                                       {"flops_per_sample", 400},
                                       {"unmasked_flops_per_sample", 300.0},
                                       {"peak_flops_per_s", 500.0},
                                       {"mfu", 0.6}})[0];
  const auto runs = OneRow<RunRow>({{"steps", 1}, {"samples", 1}, {"train_s", 1.0}});
  const auto evidence = [&](const char* precision) {
    const auto ceilings = OneRow<store::CeilingRow>(
        {{"ceiling", "matmul"}, {"requested_precision", precision}, {"value", 400.0}});
    return Evidence(Explain({{row.case_id, {&row}}}, RefsTo(runs), {}, ceilings).at(0));
  };
  EXPECT_THAT(evidence("fp32"), HasSubstr("60 % of the peak FLOP/s in bf16"));
  EXPECT_THAT(evidence("bf16"), HasSubstr("75 % of matmul's FLOP/s in bf16"));
}

}  // namespace
}  // namespace trainbench::analysis
