#include "coordinator/client/analysis/sweeps.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "common/base/text.h"
#include "coordinator/client/analysis/sensitivity.h"
#include "coordinator/client/analysis/wording.h"

namespace trainbench::analysis {
namespace {

Words ColumnsOf(const Axis& axis) {
  if (axis.name == "batch") return {"batch_per_rank", "global_batch"};
  return {axis.name == "threads" ? "threads" : "settings"};
}

// "cnn-mnist (stock, cuda)" for each group, which is named by its first case.
Words Names(const std::vector<Records>& groups) {
  Words names = GroupLabels(groups);
  for (size_t i = 0; i < names.size(); ++i) {
    const std::string workload = groups[i].front().Text("workload");
    if (names[i] != workload) names[i] = workload + " (" + names[i] + ")";
  }
  return names;
}

void AddBest(const Records& cases, const Axis& axis, Words& findings) {
  const std::vector<Records> lines = Lines(cases, {axis});
  const Words names = Names(lines);
  for (size_t i = 0; i < lines.size(); ++i) {
    const Records& line = lines[i];
    const Record best = std::ranges::max(line, {}, Rate);
    std::string text = fmt::format("{}: the best {} is {:g}, at {}", names[i],
                                   axis.name == "batch" ? "batch" : "thread count", *axis.Of(best),
                                   RateText(best.Text("workload"), Rate(best)));
    const Record& enough = *std::ranges::find_if(
        line, [&](const Record& of) { return !RateRatio(best, of).IsAbove(1); });
    if (axis.Of(enough) != axis.Of(best)) {
      text += fmt::format(", but {:g} is not clearly slower", *axis.Of(enough));
    }
    findings.push_back(text + ".");
  }
}

// Where along the line its cases start to beat their rivals for good. `pairs` holds both.
std::string Crossing(const std::vector<std::pair<Record, Record>>& pairs, const Axis& axis,
                     const std::string& who, const std::string& whom) {
  size_t from = pairs.size();
  while (from > 0 && RateRatio(pairs[from - 1].first, pairs[from - 1].second).IsAbove(1)) --from;
  const auto& [own, rival] = pairs[std::min(from, pairs.size() - 1)];
  const char* form =
      from == pairs.size() ? "{} is not clearly ahead of {} at the largest {}, {:g}: {} as fast."
      : from == 0          ? "{} is ahead of {} from the smallest {}, {:g}, where it is {} as fast."
                           : "{} overtakes {} at {} {:g}, where it is {} as fast.";
  return fmt::format(fmt::runtime(form), who, whom, axis.name, *axis.Of(own),
                     TimesText(RateRatio(own, rival)));
}

void AddGpuCrossings(const Records& cases, const Axis& axis, Words& findings) {
  const CpuRivals rivals(cases);
  const std::vector<Records> lines = Lines(Where(cases, "device", "cuda"), {axis});
  const Words names = Names(lines);
  for (size_t i = 0; i < lines.size(); ++i) {
    std::vector<std::pair<Record, Record>> pairs;
    for (const Record& of : lines[i]) {
      if (const Record* cpu = rivals.Of(of)) pairs.emplace_back(of, *cpu);
    }
    if (pairs.size() < 2) continue;
    findings.push_back(
        names[i] + ": " +
        Crossing(pairs, axis, "the " + lines[i].front().Text("device_name"), "the CPU"));
  }
}

void AddSparseCrossings(const Records& cases, const Axis& axis, Words& findings) {
  const std::vector<Records> lines = Lines(Where(cases, "engine", "native"), {axis});
  const Words names = Names(lines);
  for (size_t i = 0; i < lines.size(); ++i) {
    const Record& first = lines[i].front();
    if (axis.Of(first) != 0 || first.Text("task") != "infer") continue;
    const Words same = {"work_hash", "hardware", "device", "threads", "smt", "global_batch"};
    const auto is_rival = [&](const Record& of) { return of.Cells(same) == first.Cells(same); };
    const Record dense = std::ranges::max(Where(cases, is_rival), {}, Rate);
    std::vector<std::pair<Record, Record>> pairs;
    for (size_t j = 1; j < lines[i].size(); ++j) pairs.emplace_back(lines[i][j], dense);
    findings.push_back(names[i] + ": " +
                       Crossing(pairs, axis, "the sparse model", "the fastest dense one"));
  }
}

void AddLargest(const Records& cases, Words& findings) {
  for (const Records& place :
       GroupBy(cases, {"hardware", "device", "requested_precision", "task"})) {
    const size_t too_large = Where(place, "reason", "out_of_memory").size();
    const Records fitted = Measured(place);
    if (too_large == 0 || fitted.empty()) continue;
    const Record largest = std::ranges::max(fitted, {}, [](const Record& of) {
      return std::pair(of.Number("param_count"), of.Number("batch_per_rank"));
    });
    findings.push_back(
        fmt::format("{} on {} ({}): the largest model that fitted has {} parameters, at batch {} "
                    "({}); {} of {} cases ran out of memory.",
                    largest.Text("workload"), largest.Text("device"), largest.Text("hardware"),
                    FormatNumber(largest.Number("param_count")), largest.Text("batch_per_rank"),
                    CaseIds(cases).Of(largest), too_large, place.size()));
  }
}

}  // namespace

std::optional<double> Axis::Of(const Record& of_case) const {
  if (name == "batch" || name == "threads") return of_case.Find(ColumnsOf(*this).front());
  return ParseNumber<double>(ParametersOf(of_case)[name]);
}

std::vector<Axis> AxesOf(const Records& cases) {
  std::map<std::string, std::set<std::optional<double>>> values;
  for (const Record& of : cases) {
    for (const auto& [key, text] : ParametersOf(of)) values[key].insert(ParseNumber<double>(text));
    for (const char* name : {"batch", "threads"}) values[name].insert(Axis{name}.Of(of));
  }
  std::vector<Axis> axes;
  for (const auto& [name, taken] : values) {
    if (taken.size() > 1 && !taken.contains(std::nullopt)) axes.push_back({name});
  }
  return axes;
}

std::vector<Records> Lines(const Records& cases, const std::vector<Axis>& axes) {
  Words free;
  for (const Axis& axis : axes) std::ranges::copy(ColumnsOf(axis), std::back_inserter(free));
  const auto on_all = [&](const Record& of) {
    return std::ranges::all_of(axes, [&](const Axis& axis) { return axis.Of(of).has_value(); });
  };
  std::vector<Records> lines;
  for (const Records& group : AlikeBut(Where(cases, on_all), free)) {
    std::map<std::map<std::string, std::string>, Records> by_other_parameters;
    for (const Record& of : group) {
      auto others = ParametersOf(of);
      for (const Axis& axis : axes) others.erase(axis.name);
      by_other_parameters[others].push_back(of);
    }
    for (auto& [others, line] : by_other_parameters) {
      std::ranges::stable_sort(line, {}, [&](const Record& of) { return axes.front().Of(of); });
      if (GroupBy(line, free).size() > 1) lines.push_back(std::move(line));
    }
  }
  return lines;
}

Words SweepFindings(const Table& cases) {
  Words findings;
  for (const Records& family : GroupBy(RecordsOf(cases), {"workload"})) {
    const Records measured = Measured(family);
    for (const Axis& axis : AxesOf(measured)) {
      if (axis.name == "batch" || axis.name == "threads") AddBest(measured, axis, findings);
      if (axis.name == "sparsity") AddSparseCrossings(measured, axis, findings);
      if (axis.name != "threads") AddGpuCrossings(measured, axis, findings);
    }
    AddLargest(family, findings);
  }
  return findings;
}

std::vector<Section> Sensitivities(const Table& cases) {
  std::vector<Section> sections;
  for (const Records& family : GroupBy(Measured(RecordsOf(cases)), {"workload"})) {
    std::vector<Axis> axes = AxesOf(family);
    // Threads also differ by hardware, which is compared and not regressed.
    std::erase_if(axes, [](const Axis& axis) { return axis.name == "threads"; });
    if (axes.size() < 2) continue;
    const std::vector<Records> grids = Lines(family, axes);
    const Words names = Names(grids);
    Table table{{"what", "cases"}};
    for (const Axis& axis : axes) table.columns.push_back(axis.name);
    table.columns.emplace_back("R²");
    for (size_t i = 0; i < grids.size(); ++i) {
      std::vector<std::vector<double>> factors(axes.size());
      std::vector<double> flops;
      for (const Record& of : grids[i]) {
        for (size_t j = 0; j < axes.size(); ++j) factors[j].push_back(*axes[j].Of(of));
        flops.push_back(Rate(of) * of.Number("flops_per_sample"));
      }
      const std::optional<Sensitivity> fit = FitSensitivity(factors, flops);
      if (!fit || flops.size() < axes.size() + 2) continue;
      Row& row = table.rows.emplace_back(Row{names[i], std::ssize(flops)});
      row.insert(row.end(), fit->weights.begin(), fit->weights.end());
      row.emplace_back(fit->r_squared);
    }
    if (table.rows.empty()) continue;
    sections.push_back(
        {"Sensitivity of " + EscapeForTerminal(family.front().Text("workload")) +
             "'s FLOP/s\nstandardised least-squares weights, as ParaDnn defines them",
         table});
  }
  return sections;
}

}  // namespace trainbench::analysis
