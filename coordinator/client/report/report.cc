#include "coordinator/client/report/report.h"

#include "common/base/ranges.h"
#include "coordinator/client/analysis/explanation_text.h"
#include "coordinator/client/analysis/findings.h"
#include "coordinator/client/analysis/published.h"
#include "coordinator/client/analysis/step_details.h"
#include "coordinator/client/analysis/sweeps.h"
#include "coordinator/client/analysis/utilisation.h"
#include "coordinator/client/analysis/wording.h"

namespace trainbench::report {
namespace {

using namespace analysis;
using store::EnvironmentRow, store::Quantity;

constexpr size_t kMostSentences = 24;

Words Shortened(Words sentences) {
  if (sentences.size() <= kMostSentences) return sentences;
  const size_t more = sentences.size() - kMostSentences;
  sentences.resize(kMostSentences);
  sentences.push_back(Concat("And ", more, " more."));
  return sentences;
}

Words ScriptLimits(const std::vector<Explanation>& explained, const CaseList& cases) {
  const CaseIds ids(cases);
  Words sentences;
  for (const Explanation& step : explained) {
    if (step.row->work != Work::kScript || !step.IsLimitKnown()) continue;
    sentences.emplace_back(
        Trim(Concat("The limit of ", ids.Of(step.row), " is ", LimitText(step.limit), ": ",
                    Evidence(step), ". ", Remark(step))));
  }
  return sentences;
}

void AddTitles(const Material& material, Page& page) {
  const std::vector<store::CampaignRow>& campaigns = material.campaigns;
  const CaseList& cases = material.compared.cases;
  Words workloads;
  for (const CaseList& family : GroupBy(cases, &CaseRow::workload))
    workloads.push_back(*family[0]->workload);
  const auto large = [](size_t count, const char* noun) {
    return Concat(FormatNumber(count), ' ', noun, count == 1 ? "" : "s");
  };
  const std::string work =
      workloads.size() <= 4 ? Join(workloads, ", ") : Counted(workloads.size(), "workload");
  page.title = campaigns.size() == 1 && campaigns[0].name ? *campaigns[0].name + ": " + work : work;
  if (material.plans.size() == 1 && material.plans[0].campaigns_size() + 1 == std::ssize(campaigns))
    page.title = Concat(campaigns.back().name, ": ", material.plans[0].workload());
  const std::vector<CaseList> kinds = GroupBy(Where(cases, &CaseRow::hardware), &CaseRow::hardware);
  page.subtitle = Concat(
      large(material.runs.size(), "run"), " of ", large(cases.size(), "case"), " on ",
      kinds.size() == 1 ? *kinds[0][0]->hardware : Counted(kinds.size(), "kind") + " of hardware",
      " · ",
      campaigns.size() == 1 ? "campaign " + *campaigns[0].campaign_id
                            : Counted(campaigns.size(), "campaign"));
  if (cases.empty() && !material.health.nodes.empty()) {
    page.title = Concat(campaigns.back().name, ": ", large(material.health.nodes.size(), "node"));
    page.subtitle = Concat(large(material.health.tests.size(), "test"), " · campaign ",
                           campaigns.back().campaign_id);
  }
  if (!campaigns.empty()) page.subtitle += " · " + (*campaigns.back().submitted_at).substr(0, 10);
}

// Takes the table of the unfinished cases from the end of `tables`.
Chapter Failures(const CaseList& cases, std::vector<Section>& tables) {
  const CaseList unfinished = Unfinished(cases);
  if (unfinished.empty()) return {};
  const CaseIds ids(unfinished);
  Words sentences;
  for (const CaseList& alike : GroupBy(Where(unfinished, &CaseRow::detail), &CaseRow::detail)) {
    const std::string more = alike.size() > 1 ? Concat(" and ", alike.size() - 1, " more") : "";
    sentences.push_back(Concat(ids.Of(alike[0]), more, ": ", alike[0]->detail));
  }
  Chapter chapter{.title = "Failures", .sentences = Shortened(sentences)};
  chapter.tables.push_back(std::move(tables.back()));
  tables.pop_back();
  return chapter;
}

Chapter Environment(const Material& material) {
  Chapter chapter{
      .title = "Environment",
      .introduction =
          "The versions and settings in force, and the command that measures the same again.",
      .commands = Shortened(material.commands)};
  const auto describe = [](const EnvironmentRow* entry) {
    return NamedCells{{"what", entry->name}, {"value", entry->value}};
  };
  for (const auto& kind : GroupBy(RefsTo(material.environments), &EnvironmentRow::hardware))
    chapter.tables.push_back({EscapeForTerminal(*kind[0]->hardware), TableOf(kind, describe)});
  return chapter;
}

}  // namespace

Page ComposePage(const Material& material) {
  const CaseList &cases = material.compared.cases, measured = Measured(cases);
  const ExplanationsByCase steps = ByCase(material.explained);
  Page page{.findings = Findings(material.compared, steps),
            .warnings = Shortened(material.warnings)};
  // What the probes say of cut models would only hide what the plan says of the whole one.
  if (std::ranges::all_of(cases, [](const CaseRow* row) { return bool(row->probe); }) &&
      !material.plans.empty())
    page.findings.clear();
  page.findings = Both(Mapped(material.plans, PlanFinding), page.findings);
  page.findings = Both(HealthFindings(material.health), page.findings);
  if (page.findings.empty())
    page.findings.emplace_back(cases.empty() ? "Nothing has been measured yet."
                                             : "All cases succeeded; see the tables below.");
  AddTitles(material, page);
  std::vector<Section> comparison = Present(material.compared, material.metrics);
  const Chapter failures = Failures(cases, comparison);
  const auto draw = [&](const std::vector<Curve>& curves, const std::string& x_title) {
    return CurveCharts(Where(measured, RunsModel), material.runs, material.points, curves, x_title);
  };
  constexpr const char* kTrainingTime = "training time (s)";
  page.chapters = {
      HealthChapter(material.health, material.checks),
      ContractChapter(material.health),
      PlanChapter(material.plans),
      {.title = "The study", .tables = material.studies},
      {.title = "Speed",
       .introduction = "Only cases that did the same work are ranked together. Intervals are 95 %, "
                       "over whole runs.",
       .sentences = MfuNotes(cases),
       .charts = SpeedUpCharts(measured, material.compared),
       .tables = Both(comparison, PublishedRates(cases))},
      {.title = "Learning",
       .introduction = "The last run of each case.",
       .charts = Both(draw({{Quantity::kLoss, "training loss"}}, kTrainingTime),
                      draw({{Quantity::kTrainAccuracy, "training accuracy", "%", 100},
                            {Quantity::kTestAccuracy, "test accuracy", "%", 100}},
                           kTrainingTime))},
      {.title = "Scaling",
       .charts = Both(ScalingCharts(measured),
                      CollectiveCharts(cases, FiguresByMessage(material.metrics)))},
      {.title = "Sweeps",
       .sentences = Shortened(SweepFindings(cases)),
       .charts = SweepCharts(measured),
       .tables = Sensitivities(cases)},
      {.title = "Inside a step",
       .introduction = "The parts are timed in extra steps, outside the measured ones.",
       .sentences = Shortened(ScriptLimits(material.explained, cases)),
       .charts = StepCharts(measured, steps),
       .tables = Both(Present(steps, cases), PresentDetails(steps, cases))},
      {.title = "Roofline",
       .introduction = "The ceilings are those measured on each device; without matmul, the peak "
                       "is the one used for MFU. Bytes are counted as if there were no cache.",
       .charts = RooflineCharts(measured, steps)},
      {.title = "Utilisation, memory and energy",
       .introduction = "The first rank of each case's last run, including its set-up.",
       .charts = draw({{Quantity::kCpuUse, "use of its cores", "%", 100},
                       {Quantity::kGpuUse, "GPU use", "%", 100},
                       {Quantity::kHostMemory, "host memory", "MiB", 0x1p-20},
                       {Quantity::kGpuMemory, "GPU memory", "MiB", 0x1p-20},
                       {Quantity::kCpuEnergy, "CPU energy", "J"},
                       {Quantity::kGpuEnergy, "GPU energy", "J"}},
                      "time since the start (s)")},
      failures,
      Environment(material)};
  return page;
}

}  // namespace trainbench::report
