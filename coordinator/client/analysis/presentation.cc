#include "coordinator/client/analysis/presentation.h"

#include "coordinator/client/analysis/utilisation.h"
#include "coordinator/client/analysis/wording.h"

namespace trainbench::analysis {
namespace {

using store::Ending;

Cell VerdictText(const Comparison& comparison) {
  constexpr std::array kTexts = {"baseline",
                                 "faster",
                                 "slower",
                                 "no clear difference",
                                 "one run, no interval",
                                 "not reached",
                                 "the baseline did not reach it"};
  return comparison.verdict ? Cell(kTexts.at(static_cast<size_t>(*comparison.verdict))) : Cell();
}

std::optional<Estimate> TimeSaved(const Comparison& comparison) {
  if (!comparison.speedup) return std::nullopt;
  const auto& [ratio, interval] = *comparison.speedup;
  if (!interval) return Estimate{1 - 1 / ratio};
  return Estimate{1 - 1 / ratio, Interval{1 - 1 / interval->low, 1 - 1 / interval->high}};
}

std::string Times(double ratio) { return FormatFixed(ratio, 2); }
std::string WholePercent(double fraction) { return FormatFixed(100 * fraction, 0); }
std::string Percent(double fraction) { return FormatFixed(100 * fraction, 1) + " %"; }
std::string Milliseconds(double seconds) { return FormatNumber(1000 * seconds) + " ms"; }

Section Throughputs(const CaseList& cases, const ComparedCases& compared, bool ranked) {
  const RateUnit unit = UnitOf(cases[0]->work);
  const auto rate_text = [&](double rate) { return FormatNumber(rate * unit.scale); };
  const bool paired = std::ranges::any_of(cases, [&](auto* row) { return compared[row].paired; });
  // Their column takes the room of the time saved, which follows from the speed-up.
  const bool has_tokens = !Where(cases, &CaseRow::tokens_per_s).empty();
  const bool of_storage = cases[0]->work == Work::kStorage;
  const bool several_ranks = HasSeveralRanks(cases);
  const std::string speedup =
      Concat("speed-up", cases[0]->ends_by == Ending::kAccuracy ? " to accuracy" : "",
             paired ? " (paired)" : "");
  const auto describe = [&](const CaseRow* row) {
    const Comparison& it = compared[row];
    const Cell to_accuracy =
        it.time_to_accuracy ? FormatNumber(*it.time_to_accuracy) + " s" : "not reached";
    // After a fixed time, cases have trained unequally, and their accuracies would mislead.
    const bool equal_work = row->ends_by != Ending::kTime;
    return NamedCells{
        {"runs", row->runs},
        {(of_storage ? "write " : "") + unit.name + " (95 %)",
         WithInterval(Throughput(*row), rate_text)},
        {"read GB/s", Shown(it.read_bytes_per_s, Giga)},
        {"small writes/s", it.small_writes_per_s},
        {"small reads/s", it.small_reads_per_s},
        {"tokens/s", row->tokens_per_s},
        {"per device", several_ranks ? TokensPerDevice(*row) : std::nullopt},
        {"MFU", Shown(row->mfu, MfuText)},
        {speedup, ranked ? WithInterval(it.speedup, Times) : Cell()},
        {"time saved", ranked && !has_tokens && !of_storage
                           ? WithInterval(TimeSaved(it), WholePercent, " %")
                           : Cell()},
        {"verdict", ranked ? VerdictText(it) : Cell()},
        {"peak memory", PeakMemory(*row)},
        {"node shared", row->shared ? "yes" : Cell()},
        {"scaling", Shown(it.scaling_efficiency, Percent)},
        {"communication", Shown(it.exposed_communication, Percent)},
        {"p50", Shown(it.latency_p50, Milliseconds)},
        {"p99", Shown(it.latency_p99, Milliseconds)},
        {"time to accuracy", row->ends_by == Ending::kAccuracy ? to_accuracy : Cell()},
        {"seconds", equal_work ? row->train_s : std::nullopt},
        {"test accuracy", equal_work ? row->test_accuracy : std::nullopt}};
  };
  return SectionOf(cases, describe);
}

// Each case has a row for each size of message.
Section Collective(const CaseList& cases, CollectiveFigures& figures) {
  Section section = SectionOf(cases, [](const CaseRow* row) {
    return NamedCells{{"runs", row->runs}, {"node shared", row->shared ? "yes" : Cell()}};
  });
  Table settings{section.table.columns};
  std::vector<std::pair<uint64_t, MessageFigures>> messages;
  for (size_t i = 0; i < cases.size(); ++i) {
    std::ranges::copy(figures[cases[i]->case_id], std::back_inserter(messages));
    settings.rows.resize(messages.size(), section.table.rows[i]);
  }
  const auto describe = [](const std::pair<uint64_t, MessageFigures>& message) {
    const auto& [bytes, it] = message;
    return NamedCells{{"size", FormatBytes(bytes)},
                      {"latency ms", Shown(it.latency_s, [](double s) { return s * 1e3; })},
                      {"algorithm GB/s", Shown(it.algorithm_bytes_per_s, Giga)},
                      {"bus GB/s", Shown(it.bus_bytes_per_s, Giga)}};
  };
  if (*cases[0]->workload == "reducescatter" && !Where(cases, OnCpu).empty())
    section.heading += "\nOn a CPU, Gloo runs an all-reduce instead, so these results are for that";
  return {section.heading, TableOf(messages, describe, std::move(settings))};
}

}  // namespace

Table Tabulate(const ComparedCases& compared, Table cases) {
  const auto describe = [](const Comparison& it) {
    NamedCells cells = {{"baseline_case_id", it.baseline ? it.baseline->case_id : Text()}};
    AddEstimate(cells, "speedup", it.speedup);
    AddEstimate(cells, "time_saved", TimeSaved(it));
    const bool bounded = it.speedup && it.speedup->interval;
    cells.insert(cells.end(),
                 {{"verdict", VerdictText(it)},
                  {"interval_method", bounded ? Cell(it.paired ? "paired" : "welch") : Cell()},
                  {"scaling_efficiency", it.scaling_efficiency},
                  {"exposed_communication", it.exposed_communication},
                  {"latency_p50", it.latency_p50},
                  {"latency_p99", it.latency_p99},
                  {"time_to_accuracy", it.time_to_accuracy},
                  {"read_bytes_per_s", it.read_bytes_per_s},
                  {"small_writes_per_s", it.small_writes_per_s},
                  {"small_reads_per_s", it.small_reads_per_s}});
    return cells;
  };
  return TableOf(compared.comparisons, describe, ColumnsBefore(std::move(cases), "param_count"));
}

CollectiveFigures FiguresByMessage(const std::vector<store::MetricRow>& metrics) {
  CollectiveFigures figures;
  for (const store::MetricRow& metric : metrics) {
    const Words name = Split(*metric.name, '/');  // It is "busbw/1024", for example.
    const auto bytes = ParseNumber<uint64_t>(name.back());
    if (!bytes || !metric.value) continue;
    MessageFigures& message = figures[metric.case_id][*bytes];
    if (name[0] == "latency") message.latency_s = metric.value;
    if (name[0] == "algbw") message.algorithm_bytes_per_s = metric.value;
    if (name[0] == "busbw") message.bus_bytes_per_s = metric.value;
  }
  return figures;
}

std::vector<Section> Present(const ComparedCases& compared,
                             const std::vector<store::MetricRow>& metrics) {
  CollectiveFigures figures = FiguresByMessage(metrics);
  std::vector<Section> sections;
  CaseList unrivalled;
  const auto ranking = [&](const CaseRow& row) {
    return std::pair(row.work_hash, compared[&row].baseline);
  };
  for (const CaseList& work : GroupBy(Where(compared.cases, &CaseRow::runs), ranking)) {
    if (figures.contains(work[0]->case_id)) {
      sections.push_back(Collective(work, figures));
    } else if (work.size() > 1) {
      sections.push_back(Throughputs(work, compared, /*ranked=*/true));
    } else {
      unrivalled.push_back(work[0]);
    }
  }
  // A sweep over a family would otherwise be a table for each model.
  for (const CaseList& family : GroupBy(unrivalled, &CaseRow::workload)) {
    sections.push_back(Throughputs(family, compared, /*ranked=*/false));
  }
  if (const CaseList unfinished = Unfinished(compared.cases); !unfinished.empty()) {
    sections.push_back(SectionOf(unfinished, [](const CaseRow* row) {
      return NamedCells{{"good runs", row->runs}, {"state", row->state}, {"reason", row->reason}};
    }));
    sections.back().heading.insert(0, "Not fully measured: ");
  }
  return sections;
}

}  // namespace trainbench::analysis
