// What explain and recommend say about scripts.
#include <gmock/gmock.h>

#include "coordinator/client/analysis/explanation_text.h"
#include "coordinator/client/analysis/recommendation_text.h"
#include "coordinator/client/analysis/step_details.h"
#include "coordinator/client/analysis/sweeps.h"
#include "tests/unit/analysis/advisors.h"

namespace trainbench::analysis {
namespace {

using store::CeilingRow, store::RankRow, store::RunMetricRow;
using testing::ElementsAre, testing::EndsWith, testing::HasSubstr, testing::Not;

// It was given --batch 8, and counts 64 samples in an update.
const Fields kScript = {{"work", "script"},
                        {"workload", "train.py"},
                        {"tuning", Cell()},
                        {"engine", Cell()},
                        {"precision", Cell()},
                        {"requested_precision", Cell()},
                        {"asked_batch", "8"},
                        {"given_global_batch", 8},
                        {"samples_per_s", 640.0},
                        {"by_command", 1},
                        {"needs", R"({"script": {"path": "/train.py"}})"}};
const Lab kAlone{{MakeHello("a", 4, 0)}};
const Fields kRun = {{"steps", 10}, {"samples", 640}, {"train_s", 1.0}, {"samples_per_s", 640.0}};

// The device has 1,000 GFLOP/s in fp32.
Explanation ExplainOne(const CaseRow& row, const Fields& rank,
                       const std::vector<RunMetricRow>& details = {}) {
  const auto ceilings = OneRow<CeilingRow>({{"ceiling", "matmul"}, {"value", 1e12}});
  return Explain({{row.case_id, {&row}}}, RefsTo(OneRow<RunRow>(kRun)), OneRow<RankRow>(rank),
                 ceilings, details)
      .at(0);
}

Fields Parts(double wait, double model, double update, double other) {
  return {{"input_wait", wait},
          {"phase_forward_s", model / 3},
          {"phase_backward_s", 2 * model / 3},
          {"phase_update_s", update},
          {"phase_other_s", other}};
}

Fields Reaching(double share) { return {{"flops_per_sample", share * 1e12 / 640}}; }

TEST(ScriptTest, NamesTheLimitAndACommandThatCanBeFollowed) {
  const Fields even = Parts(0, 8, 1, 1);
  const struct {
    const char* limit;
    const char* next;
    Fields settings;
    Fields rank;
  } cases[] = {{"input", "again with --threads 4", {{"threads", 1}}, Parts(0.6, 1, 2, 1)},
               {"input", "num_workers above 0, and run it again", {}, Parts(0.6, 1, 2, 1)},
               {"input",
                "num_workers=1, and run it again",
                {},
                {{"loader_workers", 0}, {"input_wait", 0.4}}},
               {"input",
                "num_workers=4, and run it again where a rank can have 5 cores",
                {},
                {{"loader_workers", 0}, {"input_wait", 0.8}}},
               {"optimizer", "--batch 8,16,32", {}, Parts(0.25, 1, 8, 1)},
               {"optimizer", "", {{"asked_batch", "max"}}, Parts(0, 1, 8, 1)},
               {"optimizer",
                "",
                {{"asked_batch", Cell()}, {"given_global_batch", Cell()}},
                Parts(0, 1, 8, 1)},
               {"optimizer",
                "--batch 8,16,32",
                {},
                {{"phase_forward_s", 1}, {"phase_update_s", 9}, {"host_step_s", 0.1}}},
               {"own code", "--trace trace.json", {}, Parts(0, 1, 1, 3)},
               {"compute", "--batch 8,16,32", Reaching(0.7), even},
               {"unknown", "--batch 8,16,32", Reaching(0.1), even},
               {"unknown", "matmul memory --device cpu --threads 4 --precision fp32 --seconds 10",
                Reaching(3), even}};
  for (const auto& c : cases) {
    SCOPED_TRACE(&c - cases);
    const CaseRow row = OneRow<CaseRow>(c.settings, kScript)[0];
    const Explanation step = ExplainOne(row, c.rank);
    EXPECT_STREQ(LimitText(step.limit), c.limit) << Evidence(step);
    EXPECT_THAT(kAlone.Next(step), EndsWith(c.next));
    EXPECT_EQ(kAlone.Next(step).empty(), *c.next == '\0');
    EXPECT_LE(step.ComputeUse(), 1);
  }
}

TEST(ScriptTest, SuggestsAGpuOnlyWhereItCanUseOne) {
  const CaseRow row = OneRow<CaseRow>({}, kScript)[0];
  const Explanation step{.row = &row, .limit = Limit::kCompute};
  Lab lab{{MakeHello("a", 4, 0), MakeHello("g", 4, 1)}};
  EXPECT_THAT(lab.Next(step), EndsWith("--device cuda"));
  lab.agents[1].clear_script_directories();
  EXPECT_THAT(lab.Next(step), EndsWith("--batch 8,16,32"));
  lab.agents[1] = MakeHello("g", 4, 1);
  lab.agents[1].mutable_node()->set_gpu_problem("no driver");
  EXPECT_THAT(lab.Next(step), EndsWith("--batch 8,16,32"));
}

TEST(ScriptTest, StatesAWaitThatIsNoLimitAndTheWorkersThatWouldDo) {
  std::vector<Fields> rows;
  for (const auto& [workers, rate] : {std::pair(2, 150.0), {4, 300.0}, {8, 630.0}, {16, 640.0}})
    rows.push_back(
        {{"settings", Concat(R"({"workers":")", workers, "\"}")}, {"samples_per_s", rate}});
  auto cases = Rows<CaseRow>(rows, kScript);
  const std::string evidence = Evidence(ExplainOne(cases[3], {{"input_wait", 0.19}}));
  EXPECT_THAT(evidence, HasSubstr("input takes 19 %"));
  EXPECT_THAT(evidence, Not(HasSubstr("hardly")));
  EXPECT_THAT(
      SweepFindings(RefsTo(cases)),
      ElementsAre(
          "train.py: workers 16 reached the most, 640 samples/s, but 8 is not clearly slower."));
  cases.pop_back();
  EXPECT_THAT(SweepFindings(RefsTo(cases)), ElementsAre(HasSubstr("the best workers value is 8,")));
}

TEST(ScriptTest, CountsTheWorkersThatWouldKeepUp) {
  const CaseRow row = OneRow<CaseRow>({{"settings", R"({"depth":"2","n":"2"})"},
                                       {"script_arguments", R"(["{depth}","--workers","{n}"])"}},
                                      kScript)[0];
  const auto with = [&](int workers, double wait) {
    return ExplainOne(row, {{"loader_workers", workers}, {"input_wait", wait}});
  };
  EXPECT_EQ(with(0, 0.75).loader->needed, 3);
  EXPECT_EQ(with(2, 0.01).loader->needed, 2);
  EXPECT_THAT(Evidence(with(0, 0.75)), Not(HasSubstr("too few")));
  EXPECT_THAT(Remark(with(2, 0.1)), HasSubstr("about 3 loader workers"));
  const Explanation starved = with(2, 0.75);
  EXPECT_THAT(Evidence(starved), HasSubstr("about 8 loader workers"));
  EXPECT_THAT(Evidence(starved), HasSubstr("need 9 cores, and the run has too few: only 4"));
  EXPECT_THAT(Lab{{MakeHello("a", 6, 0)}}.Next(starved), EndsWith("--set n=2,8 --threads 6"));
}

TEST(ScriptTest, ListsOperatorsAndWaitingLines) {
  const CaseRow row = OneRow<CaseRow>({}, kScript)[0];
  const Explanation step = ExplainOne(
      row, {},
      Rows<RunMetricRow>({{{"name", "operator:aten::add"}, {"value", 0.001}},
                          {{"name", "operator:aten::mm"}, {"value", 0.02}},
                          {{"name", "wait:train.py:12"}, {"unit", "item()"}, {"value", 1}}}));
  const std::vector<Section> sections = PresentDetails({{&row, &step}}, {&row});
  EXPECT_THAT(sections.at(0).table.rows,
              ElementsAre(Row{"aten::mm", "20 ms"}, Row{"aten::add", "1 ms"}));
  EXPECT_THAT(sections.at(1).heading, HasSubstr("would wait for a GPU"));
  EXPECT_THAT(sections.at(1).table.rows, ElementsAre(Row{"train.py:12", "item()", "1"}));
}

TEST(ScriptTest, SaysWhyAnOperatorHasNoTimeInSomeCase) {
  const auto cases = Rows<CaseRow>({{}, {{"case_id", "x-c2"}}}, kScript);
  const StepDetail mm{std::string("aten::mm"), {}, 0.02}, add{std::string("aten::add"), {}, 0.01};
  const Explanation first{.operators = {mm, add}};
  const auto heading = [&](const Explanation& second) {
    return PresentDetails({{cases.data(), &first}, {&cases[1], &second}}, RefsTo(cases))[0].heading;
  };
  EXPECT_THAT(heading({.operators = {mm}}), HasSubstr("not among the ten costliest"));
  EXPECT_THAT(heading(first), Not(HasSubstr("dash")));
}

TEST(ScriptTest, SaysWhyTheStepDoesNotGiveTheRate) {
  const auto cases = Rows<CaseRow>({{}, {{"samples_per_s", 600.0}}}, kScript);
  EXPECT_EQ(StepNote({ExplainOne(cases[0], {})}), "");
  EXPECT_THAT(StepNote({ExplainOne(cases[1], {})}), HasSubstr("geometric mean"));
}

TEST(ScriptTest, CommandsAndTheBestBatchAreInTheBatchThatItWasGiven) {
  const auto cases = Rows<CaseRow>({{},
                                    {{"given_global_batch", 16},
                                     {"batch_per_rank", 128},
                                     {"global_batch", 128},
                                     {"samples_per_s", 900.0}}},
                                   kScript);
  EXPECT_THAT(SweepFindings(RefsTo(cases)), ElementsAre(HasSubstr("the best batch is 16,")));
  EXPECT_THAT(Lab().Next(OneRow<CaseRow>({{"ranks", 2}}, kScript)),
              ElementsAre(EndsWith("--nodes 1,2 --global-batch 8")));
  EXPECT_THAT(Lab().Next(OneRow<CaseRow>({{"ranks", 2}, {"given_global_batch", Cell()}}, kScript)),
              ElementsAre(EndsWith("--nodes 1,2")));
  EXPECT_THAT(Lab().Next(OneRow<CaseRow>(kScript)), testing::IsEmpty());
}

std::vector<RunMetricRow> Overheads(const std::map<std::string, double>& values) {
  std::vector<Fields> rows;
  rows.reserve(values.size());
  for (const auto& [name, value] : values) rows.push_back({{"name", name}, {"value", value}});
  return Rows<RunMetricRow>(rows);
}

std::string About(const Ranking& ranking, const TrainingJob& job) {
  Advisor advisor = kAlone.AdvisorOf({ranking[0].row});
  JobAdvice advice(advisor, {ranking});
  return AboutTime(ranking, job, advice);
}

TEST(WholeJobTest, AddsWhatTheRunsMetToTimeCostAndLimit) {
  const auto cases = OneRow<CaseRow>({{"sequence_length", 100.0}}, kScript);
  const auto runs = OneRow<RunRow>(kRun);
  // These are 36,000 steps, which take an hour.
  const TrainingJob job{.goal = Goal::kCost,
                        .price_per_hour = [](const CaseRow& /*any*/) { return 2.0; },
                        .tokens = 36000 * 64 * 100};
  const Ranking ranking = Recommend(RefsTo(cases), RefsTo(runs), {}, job,
                                    Overheads({{"startup_s", 1800},
                                               {"validation_s", 10},
                                               {"validation_period_steps", 100},
                                               {"checkpoint_s", 7}}))
                              .at(0);
  EXPECT_NEAR(Level(ranking[0].time_s).value, 2.5 * 3600, 1e-6);
  EXPECT_NEAR(Level(*ranking[0].value).value, 5, 1e-9);
  EXPECT_THAT(SbatchLines(ranking[0]), HasSubstr("--time=0-03:0"));
  const std::string text = About(ranking, job);
  EXPECT_THAT(text, HasSubstr("60 min of training, 30 min of start-up and 60 min of validation"));
  EXPECT_THAT(text, HasSubstr("leaves out checkpoints (7 s each time"));
}

TEST(WholeJobTest, ACaseDoesNotLoseForHavingMetValidation) {
  const auto cases = Rows<CaseRow>({{}, {{"case_id", "x-c2"}, {"samples_per_s", 500.0}}}, kScript);
  const auto runs =
      Rows<RunRow>({{}, {{"case_id", "x-c2"}, {"run_id", "x-r2"}, {"samples_per_s", 500.0}}}, kRun);
  const TrainingJob job{.samples = 1e6};
  const Ranking ranking =
      Recommend(RefsTo(cases), RefsTo(runs), {}, job,
                Overheads({{"validation_s", 10}, {"validation_period_steps", 100}}))
          .at(0);
  EXPECT_EQ(*ranking[0].row->case_id, "x-c1");
  EXPECT_GT(ranking[0].time_s.mean, ranking[1].time_s.mean);
  EXPECT_THAT(About(ranking, job), HasSubstr("The places leave out validation"));
}

}  // namespace
}  // namespace trainbench::analysis
