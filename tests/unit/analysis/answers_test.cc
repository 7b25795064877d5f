#include <gmock/gmock.h>

#include <algorithm>
#include <map>

#include "common/base/text.h"
#include "coordinator/client/analysis/checkup.h"
#include "coordinator/client/analysis/explanation.h"
#include "coordinator/client/analysis/findings.h"
#include "coordinator/client/analysis/recommendation.h"
#include "coordinator/client/analysis/sweeps.h"
#include "coordinator/client/analysis/warnings.h"
#include "coordinator/client/analysis/wording.h"

namespace trainbench::analysis {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using Fields = std::map<std::string, Cell>;

// Rows with every column that analysis reads, of cases, runs or figures alike.
Table Rows(const std::vector<Fields>& rows, Fields shared = {}) {
  Table table{
      Split("case_id campaign_id run_id state reason workload work_hash settings data data_limit "
            "task tuning engine precision "
            "requested_precision no_graph device threads node_count ranks batch_per_rank "
            "global_batch length seed site partition node "
            "hardware driver_version framework_version cpu_model device_name device_uuid gpu_type "
            "runs samples_per_s log_deviation "
            "param_count flops_per_sample steps samples train_s setup_s warmup_s peak_ram_bytes "
            "gpu_energy_j cpu_energy_j pairing "
            "optimisations other_load throttled throttle_reasons throttled_node rank name value "
            "smt cluster network shared node_constraint excluded_nodes threads_per_core "
            "test gpu_count problem",
            ' ')};
  shared.insert({{"campaign_id", "x"},
                 {"case_id", "x-c1"},
                 {"run_id", "x-r1"},
                 {"workload", "gan"},
                 {"state", "succeeded"},
                 {"device", "cpu"},
                 {"tuning", "tuned"},
                 {"precision", "fp32"},
                 {"requested_precision", "fp32"},
                 {"threads", 4.0},
                 {"ranks", 1.0},
                 {"node_count", 1.0},
                 {"batch_per_rank", 64.0},
                 {"global_batch", 64.0},
                 {"runs", 5.0},
                 {"log_deviation", 0.02},
                 {"node", "a"},
                 {"hardware", "kind"}});
  for (Fields fields : rows) {
    fields.insert(shared.begin(), shared.end());
    Row& row = table.rows.emplace_back(table.columns.size());
    for (const auto& [column, value] : fields) row[table.Index(column)] = value;
  }
  return table;
}

Table Figures(const std::map<std::string, double>& values) {
  std::vector<Fields> rows;
  rows.reserve(values.size());
  for (const auto& [name, value] : values) rows.push_back({{"name", name}, {"value", value}});
  return Rows(rows);
}

TEST(ExplainTest, NamesTheLimit) {
  // A step of 64 samples takes 1 ms and 10 MFLOP, on a device with 1,000 GFLOP/s and 100 GB/s.
  const Fields step = {{"steps", 1000.0},
                       {"samples", 64000.0},
                       {"train_s", 1.0},
                       {"flops_per_sample", 1e7 / 64},
                       {"param_count", 1e6}};
  const Table ceilings =
      Rows({{{"workload", "matmul"}, {"value", 1e12}},
            {{"workload", "memory"}, {"requested_precision", ""}, {"value", 1e11}}});
  const struct {
    const char* limit;
    const char* next;
    Fields run;
    std::map<std::string, double> figures;
  } cases[] = {
      {"launch overhead", "--batch 64,128,256", {}, {{"traffic_per_step", 1e6}}},
      {"memory", "--batch", {}, {{"traffic_per_step", 8e7}}},
      {"compute", "--device cuda", {{"flops_per_sample", 1e7}}, {{"traffic_per_step", 1e6}}},
      // 64 % of the FLOP/s, and at most 70 % or 90 % of the bandwidth.
      {"compute", "--device cuda", {{"flops_per_sample", 1e7}}, {{"traffic_per_step", 7e7}}},
      {"memory", "--batch", {{"flops_per_sample", 1e7}}, {{"traffic_per_step", 9e7}}},
      {"unknown",
       "run matmul memory --device cpu --threads 2",
       {{"threads", 2.0}},
       {{"traffic_per_step", 1e6}}},
      {"input", "--data synthetic", {}, {{"input_wait", 0.5}}},
      {"input",
       "--tuning stock,tuned",
       {{"tuning", "stock"}},
       {{"phase_input_s", 2}, {"phase_forward_s", 1}}},
      {"communication", "--batch", {}, {{"exposed_communication", 0.4}}},
      {"throttling", "check --nodelist a", {{"throttled", 0.9}}, {{"input_wait", 0.5}}}};
  for (const auto& c : cases) {
    SCOPED_TRACE(c.limit);
    const Table explained = Explain(Rows({c.run}, step), Figures(c.figures), ceilings);
    EXPECT_EQ(RecordsOf(explained).at(0).Text("limit"), c.limit);
    EXPECT_THAT(RecordsOf(explained).at(0).Text("next"), HasSubstr(c.next));
  }
}

TEST(ExplainTest, SaysWhyASmallGanIsNoFasterOnAGpu) {
  // Rates as measured on an H100 and its host.
  const Table cases =
      Rows({{{"device", "cuda"}, {"device_name", "H100"}, {"samples_per_s", 10300.0}},
            {{"case_id", "x-c2"}, {"samples_per_s", 10700.0}}},
           {{"tuning", "stock"}});
  const Table run = Rows({{{"device", "cuda"},
                           {"tuning", "stock"},
                           {"steps", 161.0},
                           {"samples", 10300.0},
                           {"train_s", 1.0}}});
  const Table explained = Explain(run, Figures({{"host_step_s", 0.0061}}), {});
  const Record step = RecordsOf(explained).at(0);
  EXPECT_EQ(step.Text("limit"), "launch overhead");
  EXPECT_THAT(step.Text("evidence"), HasSubstr("6.1 ms to launch the kernels of a 6.21 ms step"));
  EXPECT_EQ(step.Text("next"), "trainbench run --like x-c1 --tuning stock,tuned");
  EXPECT_THAT(GpusWithoutGain(RecordsOf(cases)).at("x-c1"),
              HasSubstr("H100 is no faster than the CPU of c2"));
}

TEST(ExplainTest, UtilisationIsOfTheTypesReallyUsed) {
  const Fields gpu = {{"device", "cuda"}, {"device_name", "H100"}, {"workload", "matmul"}};
  const Table run = Rows({{{"workload", "resnet18"},
                           {"steps", 1.0},
                           {"samples", 2.0},
                           {"ranks", 2.0},
                           {"train_s", 1.0},
                           {"flops_per_sample", 40e12}}},
                         gpu);
  const auto use = [&](const std::vector<Fields>& ceilings) {
    const Table explained = Explain(run, Figures({{"cudnn_share", 0.5}}), Rows(ceilings, gpu));
    return RecordsOf(explained).at(0).Find("flops_utilisation");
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
      SweepFindings(Rows(rows)),
      ElementsAre(
          "gan (cpu): the best batch is 512, at 1,005 samples/s, but 64 is not clearly slower.",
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
  EXPECT_THAT(SweepFindings(Rows(rows)), Contains(HasSubstr("is ahead of the CPU")));
}

TEST(FindingsTest, NamesCasesOfSeveralCampaignsInFull) {
  const Table cases = Rows({{{"device", "cuda"}, {"samples_per_s", 100.0}},
                            {{"campaign_id", "y"}, {"case_id", "y-c1"}, {"samples_per_s", 100.0}}});
  EXPECT_THAT(GpusWithoutGain(RecordsOf(cases)).at("x-c1"), HasSubstr("the CPU of y-c1"));
}

TEST(WordingTest, HeadingsAreThoseOfAComparison) {
  EXPECT_EQ(Heading("samples_per_s"), "samples/s");
  EXPECT_EQ(Heading("node_count"), "nodes");
  EXPECT_EQ(Heading("test_accuracy"), "test accuracy");
}

Words WarningsOn(const Table& cases, const Table& runs) {
  return Summarise(WarningsByCase(cases, runs), cases);
}

TEST(WarningsTest, WarnsOnlyWithCause) {
  const auto warnings = [](const std::vector<double>& rates, const Fields& shared = {}) {
    std::vector<Fields> runs;
    runs.reserve(rates.size());
    for (const double rate : rates) runs.push_back({{"samples_per_s", rate}});
    return WarningsOn(Rows({}), Rows(runs, shared));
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
  EXPECT_THAT(WarningsOn(Rows({{{"threads", 8.0}, {"samples_per_s", 100.0}},
                               {{"case_id", "x-c2"}, {"threads", 32.0}, {"samples_per_s", 70.0}}}),
                         Rows({})),
              ElementsAre("c2: 32 threads are too many, and 30 % slower than 8; use --threads 8"));
}

TEST(RecommendTest, NeverRanksOnWhatIsUnknown) {
  Table cases =
      Rows({{{"samples_per_s", 100.0}},
            {{"case_id", "x-c2"}, {"samples_per_s", 1000.0}, {"device", "cuda"}},
            {{"case_id", "x-c3"}, {"samples_per_s", 3000.0}, {"device", "cuda"}, {"ranks", 4.0}},
            {{"case_id", "x-c4"}, {"samples_per_s", 9000.0}, {"global_batch", 512.0}}});
  cases.columns[cases.Index("value")] = "not a column of cases";
  const Table runs = Rows({{{"case_id", "x-c2"}, {"gpu_energy_j", 360.0}},
                           {{"case_id", "x-c3"}, {"gpu_energy_j", 720.0}}},
                          {{"device", "cuda"}, {"samples", 1000.0}});
  const auto ranking = [&](const std::string& goal, std::optional<double> deadline_s = {}) {
    const auto price = [](const Record& of) {
      return of.Text("device") == "cpu" ? std::optional(2.0) : std::nullopt;
    };
    const Table table = Recommend(cases, "gan", runs, {}, {goal, 3.6e6, 0, deadline_s, price});
    Words ranked;
    for (const Record& of : Where(RecordsOf(table), "contest", int64_t{1})) {
      if (of["place"] != Cell())
        ranked.push_back(of.Text("case_id") + " " + FormatNumber(of.Number("value")));
    }
    return ranked;
  };
  EXPECT_THAT(ranking("time"), ElementsAre("x-c3 1,200", "x-c2 3,600", "x-c1 36,000"));
  EXPECT_THAT(ranking("gpu-hours"), ElementsAre("x-c2 1", "x-c3 1.333"));
  EXPECT_THAT(ranking("gpu-hours", 3610), ElementsAre("x-c3 1.333"));  // c2's interval passes it.
  EXPECT_THAT(ranking("energy"), ElementsAre("x-c2 0.36", "x-c3 0.72"));
  EXPECT_THAT(ranking("cost"), ElementsAre("x-c1 20"));
}

// The rows that `recommend` gives for these cases.
Table Recommended(const std::vector<Fields>& fields, const Table& runs, const Job& job) {
  Table cases = Rows(fields);
  cases.columns[cases.Index("value")] = "not a column of cases";
  return Recommend(cases, "gan", runs, {}, job);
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
    fields["samples_per_s"] = 100.0;
    const Table table = Recommended({fields}, Rows({}), {"time", 1e6});
    EXPECT_THAT(RecordsOf(table).at(0).Text("sbatch"), HasSubstr(want));
  }
}

TEST(RecommendTest, ShowsASharedNodeAndNeverRanksItsEnergy) {
  const Table runs = Rows(
      {{{"cpu_energy_j", 1.0}, {"shared", 1.0}}, {{"case_id", "x-c2"}, {"cpu_energy_j", 360.0}}},
      {{"samples", 1000.0}});
  const Job job{"energy", 1e6};
  const Table table = Recommended({{{"samples_per_s", 200.0}, {"shared", 1.0}},
                                   {{"case_id", "x-c2"}, {"samples_per_s", 100.0}}},
                                  runs, job);
  const Records ranked = RecordsOf(table);
  EXPECT_EQ(ranked.at(0).Text("case_id"), "x-c2");
  EXPECT_EQ(ranked.at(1)["place"], Cell());
  EXPECT_THAT(ranked.at(1).Text("why_not"), HasSubstr("includes other jobs"));
  const Table shown = PresentContest(ranked, job).table;
  EXPECT_EQ(shown.At(shown.rows[0], "node shared"), Cell());
  EXPECT_EQ(shown.At(shown.rows[1], "node shared"), Cell("yes"));
}

TEST(CheckupTest, BlamesTheNodeThatTwoSlowLinksShare) {
  Checkup checkup(Rows({{{"node", "a"}}, {{"node", "b"}}, {{"node", "c"}}, {{"node", "d"}}}), {},
                  {});
  const std::vector<Errand> links = checkup.Links({"a", "b", "c", "d"});
  std::vector<Fields> readings;
  for (const Errand& link : links) {
    for (const char* campaign : {"first", "again", "again"}) {
      const double noise = 1e6 * readings.size();
      readings.push_back({{"campaign_id", campaign},
                          {"node", link.nodes},
                          {"value", (link.nodes.find('c') < 3 ? 1e9 : 9e9) + noise}});
    }
  }
  const Table table = Rows(readings, {{"test", "allreduce"}});
  checkup.AddLinks("first", links, {}, table);
  EXPECT_THAT(checkup.Suspects(), Contains(Errand{"b+c", "allreduce", "cpu"}));
  checkup.Conclude("again", table);
  EXPECT_THAT(checkup.Bad(), ElementsAre("c"));
  EXPECT_THAT(checkup.Untested(), IsEmpty());
}

}  // namespace
}  // namespace trainbench::analysis
