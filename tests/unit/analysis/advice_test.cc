// The right advice and the right claims, one scenario at a time.
#include <gmock/gmock.h>

#include "coordinator/client/analysis/explanation_text.h"
#include "coordinator/client/analysis/recommendation_text.h"
#include "coordinator/client/analysis/sweeps.h"
#include "tests/unit/analysis/advisors.h"

namespace trainbench::analysis {
namespace {

using testing::ElementsAre, testing::EndsWith, testing::HasSubstr, testing::IsEmpty, testing::Not;

const Fields kStock = {{"workload", "fnn"}, {"tuning", "stock"}, {"samples_per_s", 100.0}};
const Lab kAlone{{MakeHello("a", 4, 0)}};

TEST(AdviceTest, SuggestsOnlyWhatTheEngineCanDoWithTheModel) {
  const struct {
    const char* workload;
    Fields settings;
    const char* after_compute;
    bool more_nodes;
  } cases[] = {
      {"fnn", {}, "--device cuda", true},
      {"fnn", {{"global_batch", 1}}, "--device cuda", false},
      {"fnn", {{"global_batch", 4}, {"accumulate", 4}}, "--device cuda", false},
      {"fnn", {{"global_batch", 8}, {"accumulate", 4}}, "--device cuda", true},
      {"fnn", {{"device", "cuda"}}, "--precision fp32,bf16", true},
      {"fnn",
       {{"device", "cuda"}, {"requested_precision", "bf16"}},
       "--ranks-per-node 1,2 --batch 64",
       true},
      {"fnn", {{"engine", "native"}}, "--batch", false},
      {"fnn", {{"engine", "native"}, {"task", "infer"}}, "--device cuda", false},
      {"fnn", {{"engine", "native"}, {"task", "infer"}, {"device", "cuda"}}, "--batch", false},
      {"fnn",
       {{"engine", "jax"}, {"device", "cuda"}, {"requested_precision", "bf16"}},
       "--batch",
       false},
      {"xmc", {{"engine", "slide"}}, "--batch", false},
      {"xmc", {{"device", "cuda"}}, "--batch", false}};
  for (const auto& c : cases) {
    SCOPED_TRACE(&c - cases);
    auto rows = OneRow<CaseRow>(c.settings, {{"workload", c.workload}});
    EXPECT_THAT(Lab().Next({.row = rows.data(), .limit = Limit::kCompute}),
                HasSubstr(c.after_compute));
    rows = OneRow<CaseRow>(c.settings,
                           {{"workload", c.workload}, {"tuning", "stock"}, {"samples_per_s", 1.0}});
    EXPECT_EQ(Lab().Next(rows).size(), c.more_nodes ? 1 : 0);
  }
}

TEST(AdviceTest, AsksOnlyForHardwareThatAgentsOrSlurmHave) {
  const auto tuned = OneRow<CaseRow>({{"workload", "fnn"}});
  const Explanation step{.row = tuned.data(), .limit = Limit::kCompute};
  EXPECT_THAT(kAlone.Next(step), EndsWith("--batch 64,128,256"));
  EXPECT_THAT(kAlone.Next(OneRow<CaseRow>(kStock)), IsEmpty());
  EXPECT_THAT(Lab().Next(OneRow<CaseRow>(kStock)),
              ElementsAre(EndsWith("--nodes 1,2 --global-batch 64")));

  Lab cluster = kAlone;
  cluster.agents.emplace_back(MakeHello("g", 4, 1)).mutable_allocation()->set_partition("gpu");
  const auto in_job = OneRow<CaseRow>({{"in_job", 1}, {"node", "g"}, {"partition", "gpu"}}, kStock);
  EXPECT_THAT(cluster.Next(step), EndsWith("--device cuda --slurm gpu"));
  EXPECT_THAT(cluster.Next(in_job), ElementsAre(HasSubstr("--nodes 1,2")));
  cluster.slurm_has_nodes = false;
  EXPECT_THAT(cluster.Next(step), Not(HasSubstr("cuda")));
  EXPECT_THAT(cluster.Next(in_job), IsEmpty());
}

TEST(AdviceTest, ALargerBatchIsNewAndFits) {
  const auto rows = Rows<CaseRow>(
      {{}, {{"global_batch", 128}}, {{"global_batch", 512}, {"reason", "out_of_memory"}}});
  EXPECT_THAT(kAlone.Next({.row = rows.data()}, RefsTo(rows)), EndsWith("--batch 64,256"));
  const auto few = OneRow<CaseRow>({{"data_limit", 200}});
  EXPECT_THAT(kAlone.Next({.row = few.data()}), EndsWith("--batch 64,128"));
  // At this batch, the logits alone take 4.9 GB.
  const auto gpt2 = OneRow<CaseRow>(
      {{"workload", "gpt2"}, {"engine", "pytorch"}, {"tuning", "stock"}, {"global_batch", 8}});
  const Explanation step{.row = gpt2.data(), .limit = Limit::kCommunication};
  EXPECT_THAT(Lab{{MakeHello("a", 4, 0, uint64_t{16} << 30)}}.Next(step),
              EndsWith("--batch 8 --accumulate 1,4"));
  EXPECT_THAT(Lab{{MakeHello("a", 4, 0, uint64_t{999} << 30)}}.Next(step),
              EndsWith("--batch 8,16,32"));
}

TEST(AdviceTest, WordsStandInForACommandThatWouldBeRefused) {
  const auto rows = OneRow<CaseRow>({});
  Lab secretive = kAlone;
  secretive.can_repeat = false;
  EXPECT_EQ(secretive.Next({.row = rows.data()}), "run it again with --batch 64,128,256");
}

TEST(AdviceTest, NoCeilingsAreAskedOfATpu) {
  const auto tpu = OneRow<CaseRow>({{"workload", "fnn"}, {"engine", "jax"}, {"device", "tpu"}});
  Lab lab = kAlone;
  lab.agents[0].mutable_worker()->add_devices("tpu");
  EXPECT_THAT(lab.Next({.row = tpu.data(), .flops_per_s = 1, .limit = Limit::kNoCeilings}),
              HasSubstr("--batch"));
}

TEST(ClaimTest, TheBestIsClearlyAheadOfAllOthers) {
  const auto verdicts = [](double second_rate, int runs) {
    const auto cases = Rows<CaseRow>({{{"runs", runs}},
                                      {{"samples_per_s", second_rate},
                                       {"global_batch", 32},
                                       {"batch_per_rank", 32},
                                       {"runs", runs}}},
                                     kStock);
    const Ranking ranking = Recommend(RefsTo(cases), {}, {}, {.samples = 1e6}).at(0);
    return Words{RatingText(ranking.at(0).verdict), RatingText(ranking.at(1).verdict),
                 SweepFindings(RefsTo(cases)).at(0)};
  };
  EXPECT_THAT(verdicts(50, 5),
              ElementsAre("best", "worse", "fnn: the best batch is 64, at 100 samples/s."));
  EXPECT_THAT(verdicts(99, 5), ElementsAre("first, but another may be as good",
                                           "no clear difference", Not(HasSubstr("best"))));
  EXPECT_THAT(verdicts(50, 1), ElementsAre("one run, no interval", "one run, no interval",
                                           HasSubstr("one run cannot tell")));
}

TEST(ClaimTest, OnlyLoopsThatUsersRunHaveATime) {
  const std::pair<Fields, bool> cases[] = {
      {{}, false},
      {{{"engine", "native"}}, false},
      {{{"tuning", "stock"}}, true},
      {{{"engine", "pytorch"}}, true},
      {{{"work", "script"}, {"tuning", Cell()}, {"engine", Cell()}}, true}};
  for (const auto& [fields, has_time] : cases) {
    const auto rows = OneRow<CaseRow>(fields, {{"samples_per_s", 100.0}});
    const Candidate first =
        Recommend(RefsTo(rows), {}, {}, {.samples = 1e6, .deadline_s = 1}).at(0).at(0);
    EXPECT_EQ(first.verdict == Rating::kMissesDeadline, has_time);
    EXPECT_EQ(SbatchLines(first).find("--time") != std::string::npos, has_time);
  }
}

TEST(AdviceTest, TunedRunsLeadToStockOnesWithTheSameStep) {
  const Fields gpt2 = {{"workload", "gpt2"}, {"global_batch", 8}, {"samples_per_s", 1.0}};
  EXPECT_THAT(kAlone.Next(OneRow<CaseRow>(gpt2)),
              ElementsAre("trainbench run --like x --tuning stock"));
  EXPECT_THAT(Lab{{MakeHello("a", 4, 0, uint64_t{10} << 30)}}.Next(OneRow<CaseRow>(gpt2)),
              ElementsAre(EndsWith("x-c1 --tuning stock --batch 4 --accumulate 2")));
  EXPECT_THAT(kAlone.Next(OneRow<CaseRow>({{"engine", "native"}, {"tuning", "tuned"}, {"runs", 1}},
                                          kStock)),
              ElementsAre(EndsWith("x-c1 --tuning stock --repeat 3 --engine libtorch")));
}

TEST(ScalingTest, KeepsCasesWithoutAGraphApart) {
  const auto cases = Rows<CaseRow>({{{"threads", 1}},
                                    {{"threads", 2}},
                                    {{"threads", 1}, {"no_graph", 1}},
                                    {{"threads", 2}, {"no_graph", 1}}},
                                   kStock);
  const std::vector<Ranking> rankings = Recommend(RefsTo(cases), {}, {}, {.samples = 1e6});
  EXPECT_EQ(PresentScaling(cases[0], ScalingIndex(rankings).For(cases[0]))->table.rows.size(), 2);
}

}  // namespace
}  // namespace trainbench::analysis
