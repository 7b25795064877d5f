#include "coordinator/client/report/report.h"

#include <algorithm>

#include "common/base/text.h"
#include "coordinator/client/analysis/explanation.h"
#include "coordinator/client/analysis/findings.h"
#include "coordinator/client/analysis/sweeps.h"
#include "coordinator/client/analysis/wording.h"
#include "coordinator/client/report/charts.h"
#include "coordinator/client/report/curves.h"

namespace trainbench::report {
namespace {

using namespace analysis;

constexpr size_t kMostSentences = 24;

template <typename Item>
std::vector<Item> Both(std::vector<Item> first, const std::vector<Item>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Words Shortened(Words sentences) {
  if (sentences.size() <= kMostSentences) return sentences;
  const size_t more = sentences.size() - kMostSentences;
  sentences.resize(kMostSentences);
  sentences.push_back(Concat("And ", more, " more."));
  return sentences;
}

void AddTitles(const Material& material, Page& page) {
  const Records campaigns = RecordsOf(material.campaigns), cases = RecordsOf(material.compared);
  Words names, workloads;
  for (const Record& campaign : campaigns) {
    if (campaign["name"] != Cell()) names.push_back(campaign.Text("name"));
  }
  for (const Records& family : GroupBy(cases, {"workload"}))
    workloads.push_back(family[0].Text("workload"));
  const std::string work =
      workloads.size() <= 4 ? Join(workloads, ", ") : Counted(workloads.size(), "workload");
  page.title = names.size() == 1 && campaigns.size() == 1 ? names[0] + ": " + work : work;
  const auto known = [](const Record& of) { return of["hardware"] != Cell(); };
  const std::vector<Records> kinds = GroupBy(Where(cases, known), {"hardware"});
  page.subtitle = Concat(Counted(material.runs.rows.size(), "run"), " of ",
                         Counted(cases.size(), "case"), " on ",
                         kinds.size() == 1 ? kinds[0][0].Text("hardware")
                                           : Counted(kinds.size(), "kind") + " of hardware",
                         " · ",
                         campaigns.size() == 1 ? "campaign " + campaigns[0].Text("campaign_id")
                                               : Counted(campaigns.size(), "campaign"));
  if (!campaigns.empty())
    page.subtitle += " · " + campaigns.back().Text("submitted_at").substr(0, 10);
}

Part Failures(const Records& cases, std::vector<Section>& tables) {
  Part part{.title = "Failures"};
  const Records unfinished = Unfinished(cases);
  if (unfinished.empty()) return part;
  part.tables.push_back(std::move(tables.back()));
  tables.pop_back();
  const CaseIds ids(unfinished);
  for (const Records& alike : GroupBy(unfinished, {"detail"})) {
    if (alike[0]["detail"] == Cell()) continue;
    part.sentences.push_back(
        Concat(ids.Of(alike[0]), alike.size() > 1 ? Concat(" and ", alike.size() - 1, " more") : "",
               ": ", alike[0].Text("detail")));
  }
  part.sentences = Shortened(part.sentences);
  return part;
}

Part Environment(const Material& material) {
  Part part{.title = "Environment",
            .introduction =
                "The versions and settings in force, and the command that measures the same again.",
            .commands = Shortened(material.commands)};
  for (const Records& kind : GroupBy(RecordsOf(material.environments), {"hardware"})) {
    Section& section = part.tables.emplace_back(
        Section{EscapeForTerminal(kind[0].Text("hardware")), {{"what", "value"}}});
    for (const Record& entry : kind) section.table.rows.push_back({entry["name"], entry["value"]});
  }
  return part;
}

}  // namespace

Page ComposePage(const Material& material) {
  const Records cases = RecordsOf(material.compared);
  const Records measured = Measured(cases);
  Page page{.findings = Findings(material.compared, material.explained),
            .warnings = Shortened(material.warnings)};
  if (page.findings.empty())
    page.findings.emplace_back(cases.empty() ? "Nothing has been measured yet."
                                             : "All cases succeeded; see the tables below.");
  AddTitles(material, page);
  std::vector<Section> comparison = Present(material.compared, material.metrics);
  const Part failures = Failures(cases, comparison);
  const Curves curves(
      Where(measured, [](const Record& of) { return UnitOf(of.Text("workload")).scale == 1; }),
      material.runs);
  const Words ids = curves.RunIds();
  constexpr const char* kTrainingTime = "training time (s)";
  page.parts = {
      {.title = "The study", .tables = material.studies},
      {.title = "Speed",
       .introduction = "Only cases that did the same work are ranked together. Intervals are 95 %, "
                       "over whole runs.",
       .charts = SpeedUpCharts(measured),
       .tables = comparison},
      {.title = "Learning",
       .introduction = "The last run of each case.",
       .charts = Both(curves.Draw(material.loss(ids), {{"loss", "training loss"}}, kTrainingTime),
                      curves.Draw(material.accuracy(ids),
                                  {{"train_accuracy", "training accuracy", "%", 100},
                                   {"test_accuracy", "test accuracy", "%", 100}},
                                  kTrainingTime))},
      {.title = "Scaling",
       .charts = Both(ScalingCharts(measured), CollectiveCharts(cases, material.metrics))},
      {.title = "Sweeps",
       .sentences = Shortened(SweepFindings(material.compared)),
       .charts = SweepCharts(measured),
       .tables = Sensitivities(material.compared)},
      {.title = "Inside a step",
       .introduction = "The parts are timed in extra steps, outside the measured ones.",
       .charts = StepCharts(measured, material.explained),
       .tables = PresentExplanations(material.explained, material.compared)},
      {.title = "Roofline",
       .introduction = "Against each device's own measured ceilings. Bytes are counted as if no "
                       "cache held anything.",
       .charts = RooflineCharts(measured, material.explained)},
      {.title = "Utilisation, memory and energy",
       .introduction = "The first rank of each case's last run, including its set-up.",
       .charts = curves.Draw(material.telemetry(ids),
                             {{"cpu_util", "use of its cores", "%", 100},
                              {"gpu_util", "GPU use", "%", 100},
                              {"ram_bytes", "host memory", "MiB", 0x1p-20},
                              {"gpu_memory_bytes", "GPU memory", "MiB", 0x1p-20},
                              {"cpu_energy_j", "CPU energy", "J"},
                              {"gpu_energy_j", "GPU energy", "J"}},
                             "time since the start (s)")},
      failures,
      Environment(material)};
  return page;
}

}  // namespace trainbench::report
