#include "coordinator/client/report/charts.h"

#include <algorithm>
#include <map>

#include "common/base/text.h"
#include "coordinator/client/analysis/explanation.h"
#include "coordinator/client/analysis/sweeps.h"
#include "coordinator/client/analysis/wording.h"

namespace trainbench::report {
namespace {

using namespace analysis;

// Keeps the first `most`, and says so.
template <typename Item>
void Limit(std::vector<Item>& items, size_t most, const char* which, Chart& chart) {
  if (items.size() <= most) return;
  chart.note +=
      Concat(chart.note.empty() ? "" : " ", "The ", which, " ", most, " of ", items.size(), ".");
  items.erase(items.begin() + most, items.end());
}

std::string WorkName(const Records& rivals) {
  return Split(SettingsOf(rivals).heading, '\n').front();
}

void AddRate(Series& series, const Cell& x, const Record& of) {
  const auto scaled = [&](const char* column) {
    return of.Find(column) ? Cell(of.Number(column) * UnitOf(of.Text("workload")).scale) : Cell();
  };
  series.x.push_back(x);
  series.y.push_back(scaled("samples_per_s"));
  series.low.push_back(scaled("samples_per_s_low"));
  series.high.push_back(scaled("samples_per_s_high"));
}

bool SpansDecade(const Chart& chart, Row Series::* axis) {
  std::vector<double> values;
  for (const Series& series : chart.series) {
    for (const Cell& cell : series.*axis) values.push_back(NumberOf(cell).value_or(0));
  }
  const auto [least, most] = std::ranges::minmax(values);
  return least > 0 && most > 10 * least;
}

Chart LinesAlong(const Records& family, const Axis& axis) {
  const std::string workload = family.front().Text("workload");
  Chart chart{"lines", workload + " by " + axis.name, axis.name, UnitOf(workload).name};
  std::vector<Records> lines = Lines(family, {axis});
  if (lines.empty()) return chart;
  Limit(lines, kMostLines, "first", chart);
  const Words names = GroupLabels(lines);
  for (size_t i = 0; i < lines.size(); ++i) {
    Series& series = chart.series.emplace_back(Series{names[i]});
    for (const Record& of : lines[i]) AddRate(series, *axis.Of(of), of);
  }
  chart.log_x = SpansDecade(chart, &Series::x);
  chart.log_y = SpansDecade(chart, &Series::y);
  return chart;
}

// Pruning trades accuracy for speed, so a sweep of it needs both.
Chart AccuracyAlong(const Records& family, const Axis& axis) {
  Chart chart{"lines", family.front().Text("workload") + ": accuracy by " + axis.name, axis.name,
              "test accuracy"};
  std::vector<Records> lines = Lines(
      Where(family, [](const Record& of) { return of.Find("test_accuracy").has_value(); }), {axis});
  Limit(lines, kMostLines, "first", chart);
  const Words names = GroupLabels(lines);
  for (size_t i = 0; i < lines.size(); ++i) {
    Series& series = chart.series.emplace_back(Series{names[i]});
    for (const Record& of : lines[i]) {
      series.x.emplace_back(*axis.Of(of));
      series.y.push_back(of["test_accuracy"]);
    }
  }
  return chart;
}

void AddHeatMaps(const Records& family, const Axis& x, const Axis& y, Charts& charts) {
  const std::vector<Records> grids = Lines(family, {x, y});
  const Words names = GroupLabels(grids);
  for (size_t i = 0; i < grids.size(); ++i) {
    std::map<double, std::map<double, double>> cells;
    std::map<double, int> columns;
    const std::string workload = family.front().Text("workload");
    for (const Record& of : grids[i]) {
      cells[*y.Of(of)][*x.Of(of)] = of.Number("samples_per_s") * UnitOf(workload).scale;
      ++columns[*x.Of(of)];
    }
    if (cells.size() < 2 || columns.size() < 2 || grids[i].size() < 4) continue;
    Series series;
    for (const auto& [row, values] : cells) {
      for (const auto& [column, count] : columns) {
        series.x.emplace_back(column);
        series.y.emplace_back(row);
        series.z.push_back(values.contains(column) ? Cell(values.at(column)) : Cell());
      }
    }
    const std::string title = workload + (grids.size() > 1 ? ", " + names[i] : "");
    charts.push_back({.kind = "heat",
                      .title = title + ": " + x.name + " and " + y.name,
                      .x_title = x.name,
                      .y_title = y.name,
                      .z_title = UnitOf(workload).name,
                      .series = {series}});
  }
}

Records Having(const Records& cases, const std::map<Cell, Records>& steps, const Words& columns) {
  return Where(cases, [&](const Record& of) {
    const auto step = steps.find(of["case_id"]);
    return step != steps.end() && std::ranges::all_of(columns, [&](const std::string& column) {
             return step->second.front().Find(column).has_value();
           });
  });
}

}  // namespace

Words CaseNames(const Records& cases) {
  Words names = Labels(cases);
  const CaseIds ids(cases);
  for (size_t i = 0; i < cases.size(); ++i) names[i] = ids.Of(cases[i]) + ": " + names[i];
  return names;
}

Charts SpeedUpCharts(const Records& cases) {
  Charts charts;
  const auto is_ranked = [](const Record& of) { return of.Find("speedup").has_value(); };
  for (Records rivals : GroupBy(Where(cases, is_ranked), {"baseline_case_id"})) {
    if (rivals.size() < 2) continue;
    Chart& chart = charts.emplace_back(
        Chart{"bars", WorkName(rivals),
              "speed-up over " + CaseIds(rivals).Of(rivals.front().Text("baseline_case_id")) +
                  " (times)"});
    std::ranges::stable_sort(rivals, std::greater(),
                             [](const Record& of) { return of.Number("speedup"); });
    Limit(rivals, kMostBars, "fastest", chart);
    Series& bars = chart.series.emplace_back(Series{"speed-up"});
    for (const std::string& name : CaseNames(rivals)) bars.y.emplace_back(name);
    for (const Record& of : rivals) {
      bars.x.push_back(of["speedup"]);
      bars.low.push_back(of["speedup_low"]);
      bars.high.push_back(of["speedup_high"]);
    }
  }
  return charts;
}

Charts ScalingCharts(const Records& cases) {
  Charts charts;
  for (const Records& rivals : GroupBy(cases, {"work_hash"})) {
    Chart chart{"lines", WorkName(rivals), "ranks", UnitOf(rivals.front().Text("workload")).name};
    std::vector<Records> lines;
    Words modes;
    for (const char* fixed : {"batch_per_rank", "global_batch"}) {
      for (Records line : GroupBy(rivals, {"hardware", "device", "engine", "tuning", "precision",
                                           "no_graph", "smt", fixed})) {
        if (AllEqual(line, "ranks")) continue;
        std::ranges::stable_sort(line, {}, [](const Record& of) { return of.Number("ranks"); });
        modes.emplace_back(fixed == std::string("global_batch") ? ", strong" : ", weak");
        lines.push_back(std::move(line));
      }
    }
    Limit(lines, kMostLines - 1, "first", chart);
    const Words names = GroupLabels(lines);
    for (size_t i = 0; i < lines.size(); ++i) {
      Series& series = chart.series.emplace_back(Series{names[i] + modes[i]});
      for (const Record& of : lines[i]) AddRate(series, of["ranks"], of);
    }
    if (lines.empty()) continue;
    const double each = *NumberOf(chart.series.front().y.front()) / Units(lines.front().front());
    Series ideal{.name = "perfect scaling", .is_guide = true};
    for (const Record& of : lines.front()) {
      ideal.x.push_back(of["ranks"]);
      ideal.y.emplace_back(each * Units(of));
    }
    chart.series.push_back(ideal);
    chart.log_x = true;
    charts.push_back(chart);
  }
  return charts;
}

Charts CollectiveCharts(const Records& cases, const Table& metrics) {
  MessageFigures figures = FiguresByMessage(metrics);
  const auto is_collective = [&](const Record& of) { return figures.contains(of["case_id"]); };
  Charts charts;
  for (Records rivals : GroupBy(Where(cases, is_collective), {"workload"})) {
    Chart& chart = charts.emplace_back(Chart{.kind = "lines",
                                             .title = rivals.front().Text("workload"),
                                             .x_title = "message size (bytes)",
                                             .y_title = "bus bandwidth (GB/s)",
                                             .log_x = true});
    Limit(rivals, kMostLines, "first", chart);
    const Words names = CaseNames(rivals);
    for (size_t i = 0; i < rivals.size(); ++i) {
      Series& series = chart.series.emplace_back(Series{names[i]});
      for (auto& [bytes, of] : figures[rivals[i]["case_id"]]) {
        series.x.emplace_back(static_cast<double>(bytes));
        series.y.emplace_back(of["busbw"] / 1e9);
      }
    }
  }
  return charts;
}

Charts SweepCharts(const Records& cases) {
  Charts charts;
  for (const Records& family : GroupBy(cases, {"workload"})) {
    const std::vector<Axis> axes = AxesOf(family);
    for (const Axis& axis : axes) {
      charts.push_back(LinesAlong(family, axis));
      if (axis.name == "sparsity") charts.push_back(AccuracyAlong(family, axis));
    }
    for (size_t i = 0; i < axes.size(); ++i) {
      for (size_t j = 0; j < i; ++j) AddHeatMaps(family, axes[j], axes[i], charts);
    }
  }
  return charts;
}

Charts StepCharts(const Records& cases, const Table& explained) {
  const std::map<Cell, Records> steps = IndexBy(RecordsOf(explained), "case_id");
  Charts charts;
  for (Records family : GroupBy(Having(cases, steps, {"forward"}), {"workload"})) {
    Chart& chart = charts.emplace_back(
        Chart{"stacks", family.front().Text("workload"), "time of a step (ms)"});
    Limit(family, kMostBars, "first", chart);
    const Words names = CaseNames(family);
    for (const std::string& part : kStepParts) {
      Series series{.name = part, .y = Row(names.begin(), names.end())};
      for (const Record& of : family) {
        const Record& step = steps.at(of["case_id"]).front();
        series.x.emplace_back(1e3 * step.Number("step_s") * step.Number(part));
      }
      if (!Having(family, steps, {part}).empty()) chart.series.push_back(series);
    }
  }
  return charts;
}

Charts RooflineCharts(const Records& cases, const Table& explained) {
  const std::map<Cell, Records> steps = IndexBy(RecordsOf(explained), "case_id");
  std::map<std::pair<double, double>, Records> by_roof;
  for (const Record& of :
       Having(cases, steps, {"flops_per_byte", "peak_flops_per_s", "peak_bytes_per_s"})) {
    const Record& step = steps.at(of["case_id"]).front();
    by_roof[{step.Number("peak_flops_per_s") / 1e9, step.Number("peak_bytes_per_s") / 1e9}]
        .push_back(of);
  }
  Charts charts;
  for (const auto& [roof, under] : by_roof) {
    const auto [flops, bytes] = roof;
    const Record& first = under.front();
    const std::string device =
        first.Text("device") == "cpu"
            ? first.Text("hardware") +
                  (first.Number("smt") > 0 ? ", hardware threads " : ", threads ") +
                  first.Text("threads")
            : first.Text("device_name");
    Chart& chart = charts.emplace_back(Chart{.kind = "lines",
                                             .title = device + ", " + first.Text("precision"),
                                             .x_title = "arithmetic intensity (FLOP/byte)",
                                             .y_title = "GFLOP/s",
                                             .log_x = true,
                                             .log_y = true});
    const Words names = CaseNames(under);
    const bool few = under.size() < kMostLines;
    double least = flops / bytes, most = least;
    for (size_t i = 0; i < under.size(); ++i) {
      if (few || i == 0)
        chart.series.push_back({.name = few ? names[i] : "cases", .is_loose = true});
      const Record& step = steps.at(under[i]["case_id"]).front();
      chart.series.back().x.push_back(step["flops_per_byte"]);
      chart.series.back().y.emplace_back(step.Number("flops_per_s") / 1e9);
      least = std::min(least, step.Number("flops_per_byte"));
      most = std::max(most, step.Number("flops_per_byte"));
    }
    chart.series.push_back(
        {.name = Concat("roof: ", FormatNumber(flops), " GFLOP/s, ", FormatNumber(bytes), " GB/s"),
         .x = {least / 4, flops / bytes, most * 4},
         .y = {least / 4 * bytes, flops, flops},
         .is_guide = true});
  }
  return charts;
}

}  // namespace trainbench::report
