#include "coordinator/client/analysis/presentation.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "common/base/text.h"
#include "coordinator/client/analysis/wording.h"

namespace trainbench::analysis {
namespace {

// Adds columns to a section that has a row for each of the cases.
class Columns {
 public:
  Columns(const Records& cases, Section& section) : cases_(cases), table_(section.table) {}

  // Unless it would be empty.
  void Add(const std::string& label, const std::function<Cell(const Record&)>& value) {
    if (std::ranges::all_of(cases_, [&](const Record& of) { return value(of) == Cell(); })) return;
    table_.columns.push_back(label);
    for (size_t i = 0; i < cases_.size(); ++i) table_.rows[i].push_back(value(cases_[i]));
  }

  void Copy(const std::string& label, const std::string& column) {
    Add(label, [&](const Record& of) { return of[column]; });
  }

  void AddFigure(const std::string& label, const std::string& column, std::string (*show)(double)) {
    Add(label,
        [&](const Record& of) { return of.Find(column) ? Cell(show(of.Number(column))) : Cell(); });
  }

  void AddEstimate(const std::string& label, const std::string& column,
                   const std::function<std::string(double)>& show, const std::string& unit = "") {
    Add(label, [&](const Record& of) { return WithInterval(of, column, show, unit); });
  }

  void AddSharing() {
    Add("node shared", [](const Record& of) { return of.Number("shared") > 0 ? "yes" : Cell(); });
  }

 private:
  const Records& cases_;
  Table& table_;
};

std::string Percent(double fraction) { return fmt::format("{:.1f} %", 100 * fraction); }
std::string Milliseconds(double seconds) { return FormatNumber(1000 * seconds) + " ms"; }

Section Throughputs(const Records& cases, bool ranked) {
  Section section = SettingsOf(cases);
  Columns columns(cases, section);
  const RateUnit unit = UnitOf(cases.front().Text("workload"));
  columns.Copy("runs", "runs");
  columns.AddEstimate(unit.name + " (95 %)", "samples_per_s",
                      [&](double rate) { return FormatNumber(rate * unit.scale); });
  if (ranked) {
    const bool paired = !Where(cases, "interval_method", "paired").empty();
    const bool seeks = cases.front().Text("length").starts_with("until");
    columns.AddEstimate(Concat("speed-up", seeks ? " to accuracy" : "", paired ? " (paired)" : ""),
                        "speedup", [](double v) { return fmt::format("{:.2f}", v); });
    columns.AddEstimate(
        "time saved", "time_saved", [](double v) { return fmt::format("{:.0f}", 100 * v); }, " %");
    columns.Copy("verdict", "verdict");
  }
  columns.AddSharing();
  columns.AddFigure("scaling", "scaling_efficiency", Percent);
  columns.AddFigure("communication", "exposed_communication", Percent);
  columns.AddFigure("p50", "latency_p50", Milliseconds);
  columns.AddFigure("p99", "latency_p99", Milliseconds);
  const auto length_is = [&](const Record& of, std::string_view word) {
    return of.Text("length").find(word) != std::string::npos;
  };
  columns.Add("time to accuracy", [&](const Record& of) -> Cell {
    if (!length_is(of, "until")) return {};
    const auto seconds = of.Find("time_to_accuracy");
    return seconds ? FormatNumber(*seconds) + " s" : "not reached";
  });
  // After a fixed time, cases have trained unequally, and their accuracies would mislead.
  const auto if_fixed_work = [&](const char* column) {
    return [&, column](const Record& of) {
      return length_is(of, "epoch") || length_is(of, "step") ? of[column] : Cell();
    };
  };
  columns.Add("seconds", if_fixed_work("train_s"));
  columns.Add("test accuracy", if_fixed_work("test_accuracy"));
  return section;
}

// A row for each message size of each case.
Section Collective(const Records& cases, MessageFigures& figures) {
  Section section = SettingsOf(cases);
  Columns columns(cases, section);
  columns.Copy("runs", "runs");
  columns.AddSharing();
  const std::vector<Row> settings = std::exchange(section.table.rows, {});
  for (const char* label : {"size", "latency ms", "algorithm GB/s", "bus GB/s"}) {
    section.table.columns.emplace_back(label);
  }
  for (size_t i = 0; i < cases.size(); ++i) {
    for (auto& [bytes, of] : figures[cases[i]["case_id"]]) {
      Row& row = section.table.rows.emplace_back(settings[i]);
      row.insert(row.end(),
                 {FormatBytes(bytes), of["latency"] * 1e3, of["algbw"] / 1e9, of["busbw"] / 1e9});
    }
  }
  return section;
}

}  // namespace

Section SettingsOf(const Records& cases) {
  Section section;
  section.table.rows.resize(cases.size());
  Columns columns(cases, section);
  const CaseIds ids(cases);
  columns.Add("case", [&](const Record& of) { return ids.Of(of); });
  // The work; how it ran; where.
  std::vector<Words> lines(1);
  for (const SettingColumn& setting : SettingColumns(cases)) {
    const std::string_view column = setting.column;
    if (column == "task" || column == "site") lines.emplace_back();
    if (!AllEqual(cases, column)) {
      columns.Add(setting.label, [&](const Record& of) { return setting.Readable(of); });
    } else if (const std::string phrase = setting.Phrase(cases.front()); !phrase.empty()) {
      lines.back().push_back(EscapeForTerminal(phrase));
    }
  }
  std::erase(lines, Words());
  for (const Words& line : lines) {
    section.heading += section.heading.empty() ? Join(line, " ") : "\n" + Join(line, ", ");
  }
  return section;
}

MessageFigures FiguresByMessage(const Table& metrics) {
  MessageFigures figures;
  for (const Record& metric : RecordsOf(metrics)) {
    const Words name = Split(metric.Text("name"), '/');
    const auto bytes = ParseNumber<uint64_t>(name.back());
    const auto value = metric.Find("value");
    if (bytes && value) figures[metric["case_id"]][*bytes][name.front()] = *value;
  }
  return figures;
}

std::vector<Section> Present(const Table& compared, const Table& metrics) {
  const Records cases = RecordsOf(compared);
  MessageFigures figures = FiguresByMessage(metrics);
  std::vector<Section> sections;
  Records unrivalled;
  const auto measured = [](const Record& of) { return of.Number("runs") > 0; };
  for (const Records& work : GroupBy(Where(cases, measured), {"work_hash", "baseline_case_id"})) {
    if (figures.contains(work.front()["case_id"])) {
      sections.push_back(Collective(work, figures));
    } else if (work.size() > 1) {
      sections.push_back(Throughputs(work, /*ranked=*/true));
    } else {
      unrivalled.push_back(work.front());
    }
  }
  // A sweep over a family would otherwise be a table for each model.
  for (const Records& family : GroupBy(unrivalled, {"workload"})) {
    sections.push_back(Throughputs(family, /*ranked=*/false));
  }
  const Records unfinished = Unfinished(cases);
  if (!unfinished.empty()) {
    Section& section = sections.emplace_back(SettingsOf(unfinished));
    section.heading.insert(0, "Not fully measured: ");
    Columns columns(unfinished, section);
    columns.Copy("good runs", "runs");
    columns.Copy("state", "state");
    columns.Copy("reason", "reason");
  }
  return sections;
}

}  // namespace trainbench::analysis
