#include <gmock/gmock.h>

#include "coordinator/client/analysis/explanation_text.h"
#include "coordinator/client/analysis/findings.h"
#include "coordinator/client/analysis/recommendation_text.h"
#include "coordinator/client/analysis/sweeps.h"
#include "coordinator/client/analysis/warnings_text.h"
#include "coordinator/client/analysis/wording.h"
#include "tests/unit/analysis/advisors.h"

namespace trainbench::analysis {
namespace {

using store::CeilingRow, store::RankRow;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

Explanation ExplainOne(const CaseRow& row, const std::vector<RunRow>& runs, const Fields& rank,
                       const std::vector<CeilingRow>& ceilings) {
  return Explain({{row.case_id, {&row}}}, RefsTo(runs), OneRow<RankRow>(rank), ceilings).at(0);
}

TEST(ExplainTest, NamesTheLimit) {
  // A step of 64 samples takes 1 ms and 10 MFLOP, on a device with 1,000 GFLOP/s and 100 GB/s.
  const Fields step = {{"steps", 1000}, {"samples", 64000}, {"train_s", 1.0}};
  const auto ceilings =
      Rows<CeilingRow>({{{"ceiling", "matmul"}, {"value", 1e12}},
                        {{"ceiling", "memory"}, {"requested_precision", Cell()}, {"value", 1e11}}});
  const Fields heavy = {{"flops_per_sample", 1e7}};
  const struct {
    const char* limit;
    const char* next;
    Fields settings;
    Fields rank;
    Fields run;
  } cases[] = {
      {"launch overhead", "--batch 64,128,256", {}, {{"traffic_per_step", 1e6}}},
      {"memory", "--batch", {}, {{"traffic_per_step", 8e7}}},
      {"unclear", "--batch", {}, {{"traffic_per_step", 4e7}}},
      // Both uses are nearly 0, and the step is too long for fixed costs.
      {"unclear", "--batch", {}, {{"traffic_per_step", 1e8}}, {{"train_s", 100.0}}},
      {"compute", "--device cuda", heavy, {{"traffic_per_step", 1e6}}},
      // These use 64 % of the FLOP/s, and at most 70 % or 90 % of the bandwidth.
      {"compute", "--device cuda", heavy, {{"traffic_per_step", 7e7}}},
      {"memory", "--batch", heavy, {{"traffic_per_step", 9e7}}},
      {"unknown",
       "run matmul memory --device cpu --threads 2",
       {{"threads", 2}},
       {{"traffic_per_step", 1e6}}},
      {"input", "--data synthetic", {}, {{"input_wait", 0.5}}},
      {"input",
       "--tuning stock,tuned",
       {{"tuning", "stock"}},
       {{"phase_input_s", 2}, {"phase_forward_s", 1}}},
      {"unknown",
       "--batch",
       {},
       {{"phase_input_s", 2}, {"phase_forward_s", 1}},
       {{"replays_graph", 1}}},
      {"communication", "--batch", {}, {{"exposed_communication", 0.4}}},
      {"throttling", "check --nodelist a", {}, {{"input_wait", 0.5}}, {{"throttled", 0.9}}}};
  for (const auto& c : cases) {
    SCOPED_TRACE(c.limit);
    const CaseRow row = OneRow<CaseRow>(c.settings, {{"flops_per_sample", 1e7 / 64}})[0];
    const Explanation explained = ExplainOne(row, OneRow<RunRow>(c.run, step), c.rank, ceilings);
    EXPECT_STREQ(LimitText(explained.limit), c.limit);
    EXPECT_THAT(Lab().Next(explained), HasSubstr(c.next));
  }
}

TEST(ExplainTest, SaysWhatTheStepShowsWhenNoCeilingIsNear) {
  const CaseRow row = OneRow<CaseRow>({{"flops_per_sample", 14e10}})[0];
  const auto runs = OneRow<RunRow>({{"steps", 1000}, {"samples", 1}, {"train_s", 1.0}});
  const Explanation step = ExplainOne(
      row, runs, {{"traffic_per_step", 11e6}, {"phase_forward_s", 1}, {"phase_backward_s", 3}},
      Rows<CeilingRow>(
          {{{"ceiling", "matmul"}, {"value", 1e12}},
           {{"ceiling", "memory"}, {"requested_precision", Cell()}, {"value", 1e11}}}));
  EXPECT_STREQ(LimitText(step.limit), "unclear");
  EXPECT_EQ(
      Evidence(step),
      "no ceiling is near, since it reaches 14 % of the peak FLOP/s, and its tensors would take "
      "11 % of the memory bandwidth without caching. Of its 1 ms step, backward takes 75 % "
      "and forward 25 %");
}

TEST(ExplainTest, SaysWhyASmallGanIsNoFasterOnAGpu) {
  // These rates were measured on an H100 and its host.
  const auto cases =
      Rows<CaseRow>({{{"device", "cuda"}, {"device_name", "H100"}, {"samples_per_s", 10300.0}},
                     {{"case_id", "x-c2"}, {"samples_per_s", 10700.0}}},
                    {{"tuning", "stock"}});
  const auto runs = OneRow<RunRow>({{"steps", 161}, {"samples", 10300}, {"train_s", 1.0}});
  const Explanation step = ExplainOne(cases[0], runs, {{"host_step_s", 0.0061}}, {});
  EXPECT_EQ(step.limit, Limit::kKernelLaunches);
  EXPECT_THAT(Evidence(step), HasSubstr("6.1 ms to launch the kernels of a 6.21 ms step"));
  EXPECT_THAT(Evidence(ExplainOne(cases[0], runs, {{"host_step_s", 0.009}}, {})),
              HasSubstr("6.21 ms to launch the kernels of a 6.21 ms step"));
  EXPECT_EQ(Lab().Next(step), "trainbench run --like x-c1 --tuning stock,tuned");
  EXPECT_THAT(GpusWithoutGain(RefsTo(cases)).at(cases.data()),
              HasSubstr("H100 is no faster than the CPU of c2"));
}

TEST(ExplainTest, UtilisationIsOfTheTypesReallyUsed) {
  const CaseRow row =
      OneRow<CaseRow>({{"device", "cuda"}, {"ranks", 2}, {"flops_per_sample", 40e12}})[0];
  const auto runs =
      OneRow<RunRow>({{"device_name", "H100"}, {"steps", 1}, {"samples", 2}, {"train_s", 1.0}});
  const Fields gpu = {{"device", "cuda"}, {"device_name", "H100"}, {"ceiling", "matmul"}};
  const auto use = [&](const std::vector<Fields>& ceilings) {
    return ExplainOne(row, runs, {{"cudnn_share", 0.5}}, Rows<CeilingRow>(ceilings, gpu))
        .ComputeUse();
  };
  EXPECT_EQ(use({{{"value", 50e12}}}), std::nullopt);
  EXPECT_NEAR(*use({{{"value", 50e12}},
                    {{"value", 200e12}, {"requested_precision", "tf32"}},
                    {{"value", 1e12}, {"node", "other"}}}),
              0.5, 1e-12);
}

TEST(SweepTest, FindsBestBatchCrossingAndLargestModel) {
  std::vector<Fields> rows;
  const auto add = [&](const char* device, double batch, Cell rate, Fields more = {}) {
    more.insert({{"device", device},
                 {"device_name", "T4"},
                 {"batch_per_rank", batch},
                 {"global_batch", batch},
                 {"samples_per_s", rate},
                 {"param_count", 1234.0}});
    rows.push_back(more);
  };
  for (const auto& [batch, cpu, gpu] :
       {std::tuple(8.0, 900.0, 200.0), {64.0, 1000.0, 1010.0}, {512.0, 1005.0, 4020.0}}) {
    add("cpu", batch, cpu);
    add("cuda", batch, gpu);
  }
  add("cuda", 4096, {}, {{"state", "failed"}, {"reason", "out_of_memory"}});
  EXPECT_THAT(
      SweepFindings(RefsTo(Rows<CaseRow>(rows))),
      ElementsAre(
          "gan (cpu): batch 512 reached the most, 1,005 samples/s, but 64 is not clearly slower.",
          "gan (cuda): the best batch is 512, at 4,020 samples/s.",
          HasSubstr("the T4 overtakes the CPU at batch 512, where it is 4.00 times"),
          HasSubstr("has 1,234 parameters, at batch 512")));
}

TEST(SweepTest, SlideIsNoRivalOfAGpu) {
  std::vector<Fields> rows;
  for (const double batch : {8.0, 64.0}) {
    for (Fields fields : {Fields{{"engine", "slide"}, {"samples_per_s", 9000.0}},
                          Fields{{"engine", "libtorch"}, {"samples_per_s", 100.0}},
                          Fields{{"device", "cuda"}, {"samples_per_s", 1000.0}}}) {
      fields.insert({{"batch_per_rank", batch}, {"global_batch", batch}});
      rows.push_back(fields);
    }
  }
  EXPECT_THAT(SweepFindings(RefsTo(Rows<CaseRow>(rows))),
              Contains(HasSubstr("is ahead of the CPU")));
}

TEST(FindingsTest, NamesCasesOfSeveralCampaignsInFull) {
  const auto cases =
      Rows<CaseRow>({{{"device", "cuda"}, {"samples_per_s", 100.0}},
                     {{"campaign_id", "y"}, {"case_id", "y-c1"}, {"samples_per_s", 100.0}}});
  EXPECT_THAT(GpusWithoutGain(RefsTo(cases)).at(cases.data()), HasSubstr("the CPU of y-c1"));
}

TEST(WordingTest, HeadingsAreThoseOfAComparison) {
  EXPECT_EQ(Heading("samples_per_s"), "samples/s");
  EXPECT_EQ(Heading("node_count"), "nodes");
  EXPECT_EQ(Heading("test_accuracy"), "test accuracy");
}

Words WarningsOn(const std::vector<CaseRow>& cases, const std::vector<RunRow>& runs) {
  Words lines;
  for (const auto& by_case : WarningsByCase(RefsTo(cases), RefsTo(runs))) {
    for (const auto& [id, text] : by_case) lines.push_back(ShortCaseId(id) + ": " + text);
  }
  return lines;
}

TEST(WarningsTest, TellsOfANodesLoadOnceWithARemedyThatWorksThere) {
  const std::vector<Fields> two = {{}, {{"case_id", "x-c2"}}};
  const auto runs = Rows<RunRow>(two, {{"samples_per_s", 100.0}, {"other_load", 0.3}});
  const auto lines = [&](Fields place, const Words& stored) {
    place["samples_per_s"] = 100.0;
    return WarningLines(RefsTo(Rows<CaseRow>(two, place)), RefsTo(runs), stored);
  };
  EXPECT_THAT(lines({}, {"other processes put load on a during the measurement\n"
                         "other processes took 30 % of its cores on a; an earlier remedy",
                         "other processes put load on b during the measurement"}),
              ElementsAre(HasSubstr("load on b"),
                          "c1: other processes took 30 % of its cores on a; stop them, or use a "
                          "quieter machine (and likewise 1 more case)"));
  EXPECT_THAT(lines({{"partition", "cpu"}}, {}), ElementsAre(HasSubstr("--sbatch=--exclusive")));
}

TEST(WarningsTest, WarnsOnlyWithCause) {
  const auto warnings = [](const std::vector<double>& rates, const Fields& shared = {}) {
    std::vector<Fields> runs;
    runs.reserve(rates.size());
    for (const double rate : rates) runs.push_back({{"samples_per_s", rate}});
    return WarningsOn({}, Rows<RunRow>(runs, shared));
  };
  EXPECT_THAT(warnings({100, 103, 98, 101, 99, 102}, {{"other_load", 0.02}, {"throttled", 0.0}}),
              IsEmpty());
  EXPECT_THAT(warnings({100, 98, 95, 94, 91, 89}), ElementsAre(HasSubstr("fell by 11 %")));
  EXPECT_THAT(warnings({100, 101, 60, 99, 100, 102}),
              ElementsAre(HasSubstr("outlier, 40 % slower")));
  EXPECT_THAT(warnings({100}, {{"other_load", 0.4}}),
              ElementsAre(HasSubstr("took 40 % of its cores")));
  EXPECT_THAT(warnings({100}, {{"throttled", 1.0}, {"throttle_reasons", 64.0}}),
              ElementsAre(HasSubstr("too hot")));
  EXPECT_THAT(
      WarningsOn(Rows<CaseRow>({{{"threads", 8.0}, {"samples_per_s", 100.0}},
                                {{"case_id", "x-c2"}, {"threads", 32.0}, {"samples_per_s", 70.0}}}),
                 {}),
      ElementsAre("c2: 32 threads are too many, and 30 % slower than 8; use --threads 8"));
}

TEST(RecommendTest, NeverRanksOnWhatIsUnknown) {
  const auto cases = Rows<CaseRow>(
      {{{"samples_per_s", 100.0}},
       {{"case_id", "x-c2"}, {"samples_per_s", 1000.0}, {"device", "cuda"}},
       {{"case_id", "x-c3"}, {"samples_per_s", 3000.0}, {"device", "cuda"}, {"ranks", 4}},
       {{"case_id", "x-c4"}, {"samples_per_s", 9000.0}, {"work_hash", "other"}}},
      {{"tuning", "stock"}});
  const auto runs = Rows<RunRow>({{{"case_id", "x-c2"}, {"gpu_energy_j", 360.0}},
                                  {{"case_id", "x-c3"}, {"gpu_energy_j", 720.0}}},
                                 {{"samples", 1000}});
  const auto ranking = [&](Goal goal, std::optional<double> deadline_s = {}) {
    const auto price = [](const CaseRow& row) {
      return OnCpu(row) ? std::optional(2.0) : std::nullopt;
    };
    const std::vector<Ranking> rankings =
        Recommend(RefsTo(cases), RefsTo(runs), {}, {goal, 3.6e6, 0, deadline_s, price});
    Words ranked;
    for (const Candidate& it : rankings.at(0)) {
      if (it.IsRanked())
        ranked.push_back(*it.row->case_id + " " + FormatNumber(Level(*it.value).value));
    }
    return ranked;
  };
  EXPECT_THAT(ranking(Goal::kTime), ElementsAre("x-c3 1,200", "x-c2 3,600", "x-c1 36,000"));
  EXPECT_THAT(ranking(Goal::kGpuHours), ElementsAre("x-c2 1", "x-c3 1.333"));
  EXPECT_THAT(ranking(Goal::kGpuHours, 3610),
              ElementsAre("x-c3 1.333"));  // c2's interval passes it.
  EXPECT_THAT(ranking(Goal::kEnergy), ElementsAre("x-c2 0.36", "x-c3 0.72"));
  EXPECT_THAT(ranking(Goal::kCost), ElementsAre("x-c1 20"));
}

TEST(RecommendTest, AsksForTheMeasuredKindOfNodeAndItsCores) {
  const std::pair<Fields, const char*> cases[] = {
      {{{"node_constraint", "genoa"}, {"excluded_nodes", "n[3-4]"}},
       "#SBATCH --constraint=genoa\n#SBATCH --exclude=n[3-4]\n"},
      {{{"threads_per_core", 1.0}}, "--cpus-per-task=4\n#SBATCH --time"},
      {{{"threads_per_core", 2.0}}, "--cpus-per-task=4\n#SBATCH --hint=nomultithread\n"},
      {{{"threads_per_core", 2.0}, {"smt", 1.0}},
       "--cpus-per-task=4\n#SBATCH --hint=multithread\n"},
  };
  for (auto [fields, want] : cases) {
    fields.insert({{"samples_per_s", 100.0}, {"tuning", "stock"}});
    const auto rows = OneRow<CaseRow>(fields);
    const std::vector<Ranking> rankings = Recommend(RefsTo(rows), {}, {}, {Goal::kTime, 1e6});
    EXPECT_THAT(SbatchLines(rankings.at(0).at(0)), HasSubstr(want));
  }
}

TEST(RecommendTest, ShowsASharedNodeAndNeverRanksItsEnergy) {
  const auto runs = Rows<RunRow>(
      {{{"cpu_energy_j", 1.0}, {"shared", 1.0}}, {{"case_id", "x-c2"}, {"cpu_energy_j", 360.0}}},
      {{"samples", 1000.0}});
  const TrainingJob job{Goal::kEnergy, 1e6};
  const auto cases = Rows<CaseRow>(
      {{{"samples_per_s", 200.0}, {"shared", 1}}, {{"case_id", "x-c2"}, {"samples_per_s", 100.0}}});
  const Ranking ranking = Recommend(RefsTo(cases), RefsTo(runs), {}, job).at(0);
  EXPECT_EQ(*ranking.at(0).row->case_id, "x-c2");
  EXPECT_EQ(ranking.at(1).verdict, Rating::kSharedNode);
  const Table shown = Present(ranking, job).table;
  EXPECT_EQ(shown.At(shown.rows[1], "place"), Cell());
  EXPECT_EQ(shown.At(shown.rows[0], "node shared"), Cell());
  EXPECT_EQ(shown.At(shown.rows[1], "node shared"), Cell("yes"));
}

}  // namespace
}  // namespace trainbench::analysis
