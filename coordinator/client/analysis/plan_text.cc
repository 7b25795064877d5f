#include "coordinator/client/analysis/plan_text.h"

#include <cmath>
#include <set>

#include "coordinator/client/analysis/checkpoints.h"
#include "coordinator/client/analysis/wording.h"
#include "trainbench/v1/plan.pb.h"

namespace trainbench::analysis {
namespace {

using v1::Prediction;
using Predictions = Refs<Prediction>;

constexpr size_t kMostRows = 20;

Predictions AllOf(const v1::Plan& plan) {
  Predictions all;
  for (const Prediction& it : plan.predictions()) all.push_back(&it);
  return all;
}

template <typename Number>
Cell UnlessZero(Number value) {
  return value > 0 ? Cell(static_cast<int64_t>(std::min<double>(value, 0x1p62))) : Cell();
}

std::optional<Estimate> EstimateOf(const v1::Predicted& it) {
  if (it.value() <= 0) return std::nullopt;
  return Estimate{it.value(),
                  it.has_low() ? std::optional(Interval{it.low(), it.high()}) : std::nullopt};
}

std::optional<Estimate> PerSecond(const Prediction& it, double in_sample) {
  const std::optional<Estimate> step_s = EstimateOf(it.step_s());
  const double in_step = in_sample * it.global_batch();
  if (!step_s || in_step == 0) return std::nullopt;
  Estimate rate{in_step / step_s->value};
  if (const auto& range = step_s->interval)
    rate.interval = {in_step / range->high, in_step / range->low};
  return rate;
}

// Each is the prediction over the measurement, less one.
std::optional<double> StepError(const Prediction& it) {
  if (!it.has_measured_step_s()) return std::nullopt;
  return it.step_s().value() / it.measured_step_s() - 1;
}
std::optional<double> PeakError(const Prediction& it) {
  if (!it.has_measured_peak_bytes()) return std::nullopt;
  return it.peak_bytes() / it.measured_peak_bytes() - 1;
}

NamedCells SettingsOf(const Prediction& it) {
  return {{"partition", TextOrNull(it.partition())},
          {"hardware", TextOrNull(it.hardware())},
          {"device", it.device()},
          {"engine", it.engine()},
          {"tuning", it.tuning()},
          {"precision", it.precision()},
          {"threads", UnlessZero(it.threads())},
          {"nodes", UnlessZero(it.nodes())},
          {"ranks_per_node", UnlessZero(it.ranks_per_node())},
          {"shard", it.shard()},
          {"tensor_parallel", UnlessZero(it.tensor_parallel())},
          {"recompute", it.recompute() ? "on" : "off"},
          {"batch", UnlessZero(it.batch())},
          {"accumulate", UnlessZero(it.accumulate())},
          {"global_batch", UnlessZero(it.global_batch())}};
}

// Returns the values that a setting has in the plan. What was not timed lacks some.
std::map<std::string, std::set<Cell>> ValuesIn(const v1::Plan& plan) {
  std::map<std::string, std::set<Cell>> values;
  for (const Prediction& it : plan.predictions()) {
    for (const auto& [column, cell] : SettingsOf(it)) {
      if (cell != Cell()) values[column].insert(cell);
    }
  }
  return values;
}

std::string SettingText(std::string column, const Cell& cell) {
  std::ranges::replace(column, '_', ' ');
  const bool speaks = cell.GetKind() == Cell::Kind::kText && column != "recompute" &&
                      column != "partition" && column != "shard";
  return EscapeForTerminal(speaks ? TextOf(cell) : column + ' ' + TextOf(cell));
}

std::string ErrorText(double error) {
  return PercentText(std::abs(error)) + (error < 0 ? " too low" : " too high");
}

}  // namespace

std::optional<Estimate> RateOf(const Prediction& prediction) {
  return PerSecond(prediction, std::max(1U, prediction.sequence_length()));
}

const char* RateName(const v1::Plan& plan) {
  return std::ranges::any_of(plan.predictions(), &Prediction::sequence_length) ? "tokens/s"
                                                                               : "samples/s";
}

std::string LabelOf(const Prediction& prediction, const v1::Plan& plan, const Words& shown) {
  auto values = ValuesIn(plan);
  Words parts;
  for (const auto& [column, cell] : SettingsOf(prediction)) {
    const bool matters = column == "shard" || values[column].size() > 1;
    if (matters && cell != Cell() && std::ranges::count(shown, column) == 0)
      parts.push_back(SettingText(column, cell));
  }
  return Join(parts, ", ");
}

Table Tabulate(const v1::Plan& plan) {
  const std::vector<Prediction> all(plan.predictions().begin(), plan.predictions().end());
  return TableOf(all, [&](const Prediction& it) {
    NamedCells cells = {{"place", UnlessZero(it.place())}, {"workload", plan.workload()}};
    std::ranges::move(SettingsOf(it), std::back_inserter(cells));
    cells.insert(cells.end(), {{"predicted", true},
                               {"fits", it.fits()},
                               {"peak_bytes", UnlessZero(it.peak_bytes())},
                               {"room_bytes", UnlessZero(it.room_bytes())}});
    AddEstimate(cells, "tokens_per_s", PerSecond(it, it.sequence_length()));
    AddEstimate(cells, "samples_per_s", PerSecond(it, 1));
    AddEstimate(cells, "step_s", EstimateOf(it.step_s()));
    AddEstimate(cells, "time_s", EstimateOf(it.time_s()));
    AddEstimate(cells, "value", EstimateOf(it.value()));
    const bool placed = it.place() > 0;
    cells.insert(cells.end(),
                 {{"unit", plan.unit()},
                  {"communication", it.has_communication() ? it.communication() : Cell()},
                  {"verdict", placed ? it.verdict() : Cell()},
                  {"why_not", placed ? Cell() : it.verdict()},
                  {"extrapolated", TextOrNull(it.extrapolated())},
                  {"sbatch", TextOrNull(it.sbatch())},
                  {"check", TextOrNull(it.check())},
                  {"measured_step_s", it.has_measured_step_s() ? it.measured_step_s() : Cell()},
                  {"measured_peak_bytes", UnlessZero(it.measured_peak_bytes())},
                  {"step_error", StepError(it)},
                  {"peak_error", PeakError(it)},
                  {"checkpoint_s", it.has_checkpoint_s() ? it.checkpoint_s() : Cell()}});
    return cells;
  });
}

std::vector<Section> Present(const v1::Plan& plan) {
  auto values = ValuesIn(plan);
  const auto has_column = [&](const std::string& column) {
    return column == "shard" || column == "nodes" || column == "batch" || values[column].size() > 1;
  };
  Words shared;
  for (const auto& [column, unused] : SettingsOf(Prediction())) {
    const bool is_plain = values[column] == std::set<Cell>{1} || values[column].contains("off");
    if (!has_column(column) && !values[column].empty() && !is_plain)
      shared.push_back(SettingText(column, *values[column].begin()));
  }
  const auto describe = [&](const Prediction* it) {
    NamedCells cells = {{"place", UnlessZero(it->place())}};
    for (auto [column, cell] : SettingsOf(*it)) {
      if (!has_column(column)) continue;
      std::ranges::replace(column, '_', ' ');
      cells.emplace_back(column, cell);
    }
    const auto value = plan.goal() == "time" ? std::nullopt : EstimateOf(it->value());
    cells.insert(
        cells.end(),
        {{"memory of a rank", it->peak_bytes() > 0 ? FormatBytes(it->peak_bytes()) : Cell()},
         {Concat(RateName(plan), " (95 %)"), WithInterval(RateOf(*it), FormatNumber)},
         {"time (95 %)", WithInterval(EstimateOf(it->time_s()), DurationText)},
         {plan.unit() + " (95 %)", WithInterval(value, FormatNumber)},
         {"communication", it->has_communication() ? PercentText(it->communication()) : Cell()},
         {"checkpoint", it->has_checkpoint_s() ? DurationText(it->checkpoint_s()) : Cell()},
         {it->place() > 0 ? "verdict" : "why not", it->verdict()}});
    return cells;
  };
  std::vector<Section> sections;
  for (Predictions group : GroupBy(AllOf(plan), [](const auto& it) { return it.place() > 0; })) {
    std::string heading = "Without a place";
    if (sections.empty()) {
      heading = Concat("Predicted, not measured: ", EscapeForTerminal(plan.workload()), plan.job(),
                       '\n', Join(shared, ", "));
    }
    if (group.size() > kMostRows) {
      heading += Concat("\nThe first ", kMostRows, " of ", group.size(), "; --format csv has all");
      group.resize(kMostRows);
    }
    sections.push_back({heading, TableOf(group, describe).WithoutEmptyColumns()});
  }
  return sections;
}

Words AboutPlan(const v1::Plan& plan) {
  if (plan.predictions().empty() || plan.predictions(0).place() == 0) return {};
  const Prediction& first = plan.predictions(0);
  Words lines = {first.extrapolated().empty()
                     ? "Place 1 was timed as it is, in short runs."
                     : "Place 1 is extrapolated: " + first.extrapolated() + "."};
  const bool has_checkpoints = plan.job().find(kWithCheckpoints) != std::string::npos;
  if (first.has_time_s() && has_checkpoints && first.has_checkpoint_s()) {
    lines.emplace_back(
        "Its time is that of the steps and the checkpoints, without start-up and validation.");
  } else if (first.has_time_s()) {
    lines.emplace_back(
        "Its time is that of the steps, without start-up, validation and checkpoints.");
  } else if (plan.job().empty()) {
    lines.emplace_back(
        "For a time and a limit, give the job's size: --tokens, --samples or --epochs.");
  } else {
    lines.emplace_back(
        "It is trainbench's own tuned loop, which your job will not run, so it has no time and no "
        "deadline; those take --tuning stock or --engine pytorch.");
  }
  if (first.batch() * first.accumulate() * (first.nodes() * first.ranks_per_node()) !=
      first.global_batch() * first.tensor_parallel()) {
    lines.push_back(Concat("Its global batch does not divide evenly, so ", first.batch(),
                           " is its largest micro-batch."));
  }
  const Predictions placed = Where(AllOf(plan), &Prediction::place);
  if (has_checkpoints && !store::AllEqual(Where(AllOf(plan), &Prediction::has_step_s),
                                          &Prediction::has_checkpoint_s)) {
    lines.emplace_back(
        "The places leave out checkpoints, which only some of the times include. Run `storage` on "
        "the other hardware too.");
  }
  if (!store::AllEqual(placed, &Prediction::global_batch)) {
    lines.emplace_back(
        "The ranking assumes that all these global batches learn as much from a sample. If yours "
        "is "
        "fixed, give it as --global-batch.");
  }
  return lines;
}

std::string VerificationText(const Prediction& verified) {
  const v1::Predicted& step_s = verified.step_s();
  const double measured_s = verified.measured_step_s();
  std::string text =
      Concat("Place ", verified.place(), " was measured. A step takes ", DurationText(measured_s),
             ", so the predicted ", DurationText(step_s.value()), " was ",
             ErrorText(StepError(verified).value_or(0)));
  if (step_s.has_low()) {
    const bool within = step_s.low() <= measured_s && measured_s <= step_s.high();
    text += within ? ", within its interval" : ", outside its interval";
  }
  if (const std::optional<double> error = PeakError(verified)) {
    text += Concat(". A rank needs ", FormatBytes(verified.measured_peak_bytes()),
                   ", so the predicted ", FormatBytes(verified.peak_bytes()), " was ",
                   ErrorText(*error));
  }
  return text + ".";
}

}  // namespace trainbench::analysis
