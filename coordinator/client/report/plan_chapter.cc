#include "coordinator/client/report/plan_chapter.h"

#include "coordinator/client/analysis/plan_text.h"
#include "coordinator/client/analysis/wording.h"

namespace trainbench::report {
namespace {

using namespace analysis;
using v1::Prediction;

// A reader can tell this many lines, and bars, apart.
constexpr size_t kMostLines = 8, kMostBars = 12;

void AddRate(const Prediction& it, Row& values, Series& series) {
  const auto [rate, interval] = RateOf(it).value();
  values.emplace_back(rate);
  series.low.push_back(interval ? Cell(interval->low) : Cell());
  series.high.push_back(interval ? Cell(interval->high) : Cell());
}

// Each line has the first of its layout's micro-batches for each number of nodes.
Chart RateByNodes(const v1::Plan& plan, const Refs<Prediction>& timed) {
  Chart chart{"lines", plan.workload() + ": predicted speed by nodes", "nodes",
              Concat("predicted ", RateName(plan))};
  const auto label = [&](const Prediction& it) {
    return LabelOf(it, plan, {"nodes", "batch", "accumulate", "global_batch"});
  };
  for (const Refs<Prediction>& line : GroupBy(timed, label)) {
    if (chart.series.size() == kMostLines) {
      chart.note = Concat("The first ", kMostLines, " layouts.");
      break;
    }
    Series& series = chart.series.emplace_back(Series{label(*line[0])});
    for (const auto& [nodes, alike] : IndexBy(line, &Prediction::nodes)) {
      series.x.emplace_back(nodes);
      AddRate(*alike[0], series.y, series);
    }
  }
  return chart;
}

Charts ChartsOf(const v1::Plan& plan) {
  Refs<Prediction> timed;
  for (const Prediction& it : plan.predictions()) {
    if (RateOf(it)) timed.push_back(&it);
  }
  if (timed.empty()) return {};
  Charts charts;
  if (!store::AllEqual(timed, &Prediction::nodes)) charts.push_back(RateByNodes(plan, timed));
  const std::string note =
      timed.size() > kMostBars ? Concat("The first ", kMostBars, " of ", timed.size(), ".") : "";
  timed.resize(std::min(timed.size(), kMostBars));
  Series speed{"speed"}, memory{"memory"};
  for (const Prediction* it : timed) {
    speed.y.emplace_back(LabelOf(*it, plan));
    AddRate(*it, speed.x, speed);
    memory.x.emplace_back(it->peak_bytes() / 0x1p30);
  }
  memory.y = speed.y;
  charts.push_back({.kind = "bars",
                    .title = plan.workload() + ": predicted speed",
                    .x_title = Concat("predicted ", RateName(plan)),
                    .series = {speed},
                    .note = note});
  charts.push_back({.kind = "stacks",
                    .title = plan.workload() + ": predicted memory",
                    .x_title = "predicted peak of a rank (GiB)",
                    .series = {memory},
                    .note = note});
  return charts;
}

}  // namespace

Chapter PlanChapter(const std::vector<v1::Plan>& plans) {
  Chapter chapter{.title = "Plan",
                  .introduction =
                      "These are predictions from short runs of the model cut to a few layers. The "
                      "other chapters have those runs, and rank nothing with the predictions."};
  for (const v1::Plan& plan : plans) {
    std::ranges::move(AboutPlan(plan), std::back_inserter(chapter.sentences));
    for (const Prediction& it : plan.predictions()) {
      if (it.has_measured_step_s()) chapter.sentences.push_back(VerificationText(it));
    }
    std::ranges::move(ChartsOf(plan), std::back_inserter(chapter.charts));
    std::ranges::move(Present(plan), std::back_inserter(chapter.tables));
  }
  return chapter;
}

std::string PlanFinding(const v1::Plan& plan) {
  const std::string start = "The plan for " + plan.workload() + plan.job();
  if (plan.predictions().empty() || plan.predictions(0).place() == 0)
    return start + " found no way to run it.";
  const Prediction& first = plan.predictions(0);
  return Concat(start, " puts ", LabelOf(first, plan), " first, with a predicted ",
                TextOf(WithInterval(RateOf(first), FormatNumber, Concat(' ', RateName(plan)))),
                '.');
}

}  // namespace trainbench::report
