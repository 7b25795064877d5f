#include "coordinator/client/report/charts.h"

#include "coordinator/client/analysis/sweeps.h"
#include "coordinator/client/analysis/wording.h"

namespace trainbench::report {
namespace {

using namespace analysis;
using store::PointRow;

// A reader can tell this many lines, and bars, apart.
constexpr size_t kMostLines = 8;
constexpr size_t kMostBars = 20;

// Keeps the first `most`, and says so.
template <typename Item>
void KeepFirst(std::vector<Item>& items, size_t most, const char* which, Chart& chart) {
  if (items.size() <= most) return;
  chart.note +=
      Concat(chart.note.empty() ? "" : " ", "The ", which, " ", most, " of ", items.size(), ".");
  items.erase(items.begin() + most, items.end());
}

// Returns a name such as "c2: tuned, threads 2" for each.
Words CaseNames(const CaseList& cases) {
  Words names = Labels(cases);
  const CaseIds ids(cases);
  for (size_t i = 0; i < cases.size(); ++i) names[i] = ids.Of(cases[i]) + ": " + names[i];
  return names;
}

std::string WorkName(const CaseList& rivals) {
  return Split(SettingsOf(rivals).heading, '\n').front();
}

void AddRate(Series& series, const Cell& x, const CaseRow& row) {
  const auto scaled = [&](double rate) { return rate * UnitOf(row.work).scale; };
  series.x.push_back(x);
  series.y.push_back(Shown(row.samples_per_s, scaled));
  series.low.push_back(Shown(row.samples_per_s_low, scaled));
  series.high.push_back(Shown(row.samples_per_s_high, scaled));
}

bool SpansDecade(const Chart& chart, Row Series::* axis) {
  std::vector<double> values;
  for (const Series& series : chart.series) {
    for (const Cell& cell : series.*axis) values.push_back(NumberOf(cell).value_or(0));
  }
  const auto [least, most] = std::ranges::minmax(values);
  return least > 0 && most > 10 * least;
}

// `add` gives a line the point of one case.
void AddLines(const CaseList& cases, const Dimension& dimension, Chart& chart,
              void (*add)(Series&, const Cell& x, const CaseRow&)) {
  std::vector<CaseList> lines = Lines(cases, {dimension});
  KeepFirst(lines, kMostLines, "first", chart);
  const Words names = GroupLabels(lines);
  for (size_t i = 0; i < lines.size(); ++i) {
    Series& series = chart.series.emplace_back(Series{names[i]});
    for (const CaseRow* row : lines[i]) add(series, *dimension.ValueIn(*row), *row);
  }
}

Chart RateAlong(const CaseList& family, const Dimension& dimension) {
  Chart chart{"lines", *family[0]->workload + " by " + dimension.name, dimension.name,
              UnitOf(family[0]->work).name};
  AddLines(family, dimension, chart, AddRate);
  if (chart.series.empty()) return chart;
  chart.log_x = SpansDecade(chart, &Series::x);
  chart.log_y = SpansDecade(chart, &Series::y);
  return chart;
}

// Pruning trades accuracy for speed, so a sweep of it needs both.
Chart AccuracyAlong(const CaseList& family, const Dimension& dimension) {
  Chart chart{"lines", *family[0]->workload + ": accuracy by " + dimension.name, dimension.name,
              "test accuracy"};
  AddLines(Where(family, &CaseRow::test_accuracy), dimension, chart,
           [](Series& series, const Cell& x, const CaseRow& row) {
             series.x.push_back(x);
             series.y.emplace_back(*row.test_accuracy);
           });
  return chart;
}

void AddHeatMaps(const CaseList& family, const Dimension& x, const Dimension& y, Charts& charts) {
  const std::vector<CaseList> grids = Lines(family, {x, y});
  const Words names = GroupLabels(grids);
  const RateUnit unit = UnitOf(family[0]->work);
  for (size_t i = 0; i < grids.size(); ++i) {
    std::map<double, std::map<double, Cell>> cells;
    std::map<double, int> columns;
    for (const CaseRow* row : grids[i]) {
      cells[*y.ValueIn(*row)][*x.ValueIn(*row)] = *row->samples_per_s * unit.scale;
      ++columns[*x.ValueIn(*row)];
    }
    if (cells.size() < 2 || columns.size() < 2 || grids[i].size() < 4) continue;
    Series series;
    for (auto& [row, values] : cells) {
      for (const auto& [column, count] : columns) {
        series.x.emplace_back(column);
        series.y.emplace_back(row);
        series.z.push_back(values[column]);
      }
    }
    const std::string title = *family[0]->workload + (grids.size() > 1 ? ", " + names[i] : "");
    charts.push_back({.kind = "heat",
                      .title = title + ": " + x.name + " and " + y.name,
                      .x_title = x.name,
                      .y_title = y.name,
                      .z_title = unit.name,
                      .series = {series}});
  }
}

}  // namespace

Charts SpeedUpCharts(const CaseList& cases, const ComparedCases& compared) {
  const auto speedup = [&](const CaseRow& row) { return compared[&row].speedup; };
  const auto baseline = [&](const CaseRow& row) { return compared[&row].baseline; };
  Charts charts;
  for (CaseList rivals : GroupBy(Where(cases, speedup), baseline)) {
    if (rivals.size() < 2) continue;
    Chart& chart = charts.emplace_back(
        Chart{"bars", WorkName(rivals),
              "speed-up over " + CaseIds(rivals).Of(baseline(*rivals[0])) + " (times)"});
    std::ranges::stable_sort(rivals, std::greater(),
                             [&](const CaseRow* row) { return speedup(*row)->value; });
    KeepFirst(rivals, kMostBars, "fastest", chart);
    Series& bars = chart.series.emplace_back(Series{"speed-up"});
    for (const std::string& name : CaseNames(rivals)) bars.y.emplace_back(name);
    for (const CaseRow* row : rivals) {
      const auto [ratio, interval] = *speedup(*row);
      bars.x.emplace_back(ratio);
      bars.low.push_back(interval ? Cell(interval->low) : Cell());
      bars.high.push_back(interval ? Cell(interval->high) : Cell());
    }
  }
  return charts;
}

Charts ScalingCharts(const CaseList& cases) {
  Charts charts;
  for (const CaseList& rivals : GroupBy(cases, &CaseRow::work_hash)) {
    std::vector<CaseList> lines;
    Words modes;
    for (const auto batch : kScalingBatches) {
      const auto key = [&](const CaseRow& row) {
        return std::pair(ScalingFamily(row), row.*batch);
      };
      for (CaseList line : GroupBy(rivals, key)) {
        if (AllEqual(line, &CaseRow::ranks)) continue;
        std::ranges::stable_sort(line, {}, &CaseRow::ranks);
        modes.emplace_back(batch == &CaseRow::global_batch ? ", strong" : ", weak");
        lines.push_back(std::move(line));
      }
    }
    if (lines.empty()) continue;
    Chart chart{"lines", WorkName(rivals), "ranks", UnitOf(rivals[0]->work).name};
    KeepFirst(lines, kMostLines - 1, "first", chart);
    const Words names = GroupLabels(lines);
    for (size_t i = 0; i < lines.size(); ++i) {
      Series& series = chart.series.emplace_back(Series{names[i] + modes[i]});
      for (const CaseRow* row : lines[i]) AddRate(series, row->ranks, *row);
    }
    const double each = *NumberOf(chart.series[0].y[0]) / Units(*lines[0][0]);
    Series ideal{.name = "perfect scaling", .is_guide = true};
    for (const CaseRow* row : lines[0]) {
      ideal.x.emplace_back(row->ranks);
      ideal.y.emplace_back(each * Units(*row));
    }
    chart.series.push_back(ideal);
    chart.log_x = true;
    charts.push_back(chart);
  }
  return charts;
}

Charts CollectiveCharts(const CaseList& cases, CollectiveFigures figures) {
  const auto has_figures = [&](const CaseRow& row) { return figures.contains(row.case_id); };
  Charts charts;
  for (CaseList rivals : GroupBy(Where(cases, has_figures), &CaseRow::workload)) {
    Chart& chart = charts.emplace_back(Chart{.kind = "lines",
                                             .title = *rivals[0]->workload,
                                             .x_title = "message size (bytes)",
                                             .y_title = "bus bandwidth (GB/s)",
                                             .log_x = true});
    KeepFirst(rivals, kMostLines, "first", chart);
    const Words names = CaseNames(rivals);
    for (size_t i = 0; i < rivals.size(); ++i) {
      Series& series = chart.series.emplace_back(Series{names[i]});
      for (const auto& [bytes, message] : figures[rivals[i]->case_id]) {
        series.x.emplace_back(static_cast<double>(bytes));
        series.y.push_back(Shown(message.bus_bytes_per_s, Giga));
      }
    }
  }
  return charts;
}

Charts SweepCharts(const CaseList& cases) {
  Charts charts;
  for (const CaseList& family : GroupBy(cases, &CaseRow::workload)) {
    const std::vector<Dimension> dimensions = DimensionsOf(family);
    for (const Dimension& dimension : dimensions) {
      charts.push_back(RateAlong(family, dimension));
      if (dimension.IsSparsity()) charts.push_back(AccuracyAlong(family, dimension));
    }
    for (size_t i = 0; i < dimensions.size(); ++i) {
      for (size_t j = 0; j < i; ++j) AddHeatMaps(family, dimensions[j], dimensions[i], charts);
    }
  }
  return charts;
}

Charts StepCharts(const CaseList& cases, const ExplanationsByCase& steps) {
  const auto having = [&](const CaseList& some, Phase phase) {
    return Where(some, [&](const CaseRow& row) {
      return steps.contains(&row) && steps.at(&row)->Share(phase);
    });
  };
  Charts charts;
  for (CaseList family : GroupBy(having(cases, Phase::kForward), &CaseRow::workload)) {
    Chart& chart =
        charts.emplace_back(Chart{"stacks", *family[0]->workload, "time of a step (ms)"});
    KeepFirst(family, kMostBars, "first", chart);
    const Words names = CaseNames(family);
    for (const Phase phase : AllValues<Phase>()) {
      Series series{.name = Heading(Name(phase)), .y = Row(names.begin(), names.end())};
      for (const CaseRow* row : family)
        series.x.emplace_back(1e3 * steps.at(row)->step_s *
                              steps.at(row)->Share(phase).value_or(0));
      if (!having(family, phase).empty()) chart.series.push_back(series);
    }
  }
  return charts;
}

Charts RooflineCharts(const CaseList& cases, const ExplanationsByCase& steps) {
  const auto has_roof = [&](const CaseRow& row) {
    return steps.contains(&row) && steps.at(&row)->ComputeUse() && steps.at(&row)->MemoryUse();
  };
  const auto roof_of = [&](const CaseRow& row) {
    const Peaks& peaks = steps.at(&row)->peaks;
    return std::pair(Giga(*peaks.flops_per_s), Giga(*peaks.bytes_per_s));
  };
  Charts charts;
  for (const auto& [roof, under] : IndexBy(Where(cases, has_roof), roof_of)) {
    const auto [flops, bytes] = roof;
    const CaseRow& first = *under[0];
    const std::string device =
        OnCpu(first) ? Concat(first.hardware, first.smt ? ", hardware threads " : ", threads ",
                              TextOf(CellOf(first.threads)))
                     : *first.device_name;
    Chart& chart = charts.emplace_back(Chart{.kind = "lines",
                                             .title = device + ", " + *first.precision,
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
      const Explanation& step = *steps.at(under[i]);
      chart.series.back().x.emplace_back(*step.FlopsPerByte());
      chart.series.back().y.emplace_back(Giga(*step.flops_per_s));
      least = std::min(least, *step.FlopsPerByte());
      most = std::max(most, *step.FlopsPerByte());
    }
    chart.series.push_back(
        {.name = Concat("roof: ", FormatNumber(flops), " GFLOP/s, ", FormatNumber(bytes), " GB/s"),
         .x = {least / 4, flops / bytes, most * 4},
         .y = {least / 4 * bytes, flops, flops},
         .is_guide = true});
  }
  return charts;
}

Charts CurveCharts(const CaseList& cases, const RunList& runs, const FetchPoints& fetch,
                   const std::vector<Curve>& curves, const std::string& x_title) {
  constexpr size_t kMostFamilies = 4;
  std::map<Text, Text> last_run;
  for (const RunRow* run : runs) last_run[run->case_id] = run->run_id;
  std::vector<CaseList> families = GroupBy(cases, &CaseRow::workload);
  families.resize(std::min(families.size(), kMostFamilies));
  Charts charts;
  for (const CaseList& family : families) {
    const CaseList shown(family.begin(), family.begin() + std::min(family.size(), kMostLines));
    const Words names = CaseNames(shown);
    Words ids;
    for (const CaseRow* row : shown) ids.push_back(*last_run[row->case_id]);
    for (const auto& [quantity, name, unit, scale] : curves) {
      Chart chart{"lines", *shown[0]->workload + ": " + name, x_title,
                  unit.empty() ? name : name + " (" + unit + ")"};
      if (family.size() > kMostLines)
        chart.note = Concat("The first ", kMostLines, " of ", family.size(), " cases.");
      const std::vector<PointRow> points = fetch(ids, quantity);
      auto by_run = IndexBy(Where(RefsTo(points), &PointRow::value), &PointRow::run_id);
      bool any = false;
      // A case without values keeps its place, and so the others keep their colours.
      for (size_t i = 0; i < ids.size(); ++i) {
        Series& series = chart.series.emplace_back(Series{names[i]});
        for (const PointRow* point : by_run[ids[i]]) {
          series.x.push_back(CellOf(point->elapsed_s));
          series.y.emplace_back(*point->value * scale);
          // One point is no curve, but a single test accuracy is still a result.
          any = any || series.x.size() > 1 || quantity == store::Quantity::kTestAccuracy;
        }
      }
      if (any) charts.push_back(std::move(chart));
    }
  }
  return charts;
}

}  // namespace trainbench::report
