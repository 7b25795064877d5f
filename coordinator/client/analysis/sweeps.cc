#include "coordinator/client/analysis/sweeps.h"

#include <set>

#include "coordinator/client/analysis/sensitivity.h"
#include "coordinator/client/analysis/wording.h"

namespace trainbench::analysis {
namespace {

using enum Axis;
// Each pair has a case and its rival.
using Pairs = std::vector<std::pair<const CaseRow*, const CaseRow*>>;

// Returns "cnn-mnist (stock, cpu)" for each group.
Words Titles(const std::vector<CaseList>& groups) {
  Words titles = GroupLabels(groups);
  for (size_t i = 0; i < titles.size(); ++i) {
    const std::string& workload = *groups[i][0]->workload;
    if (titles[i] != workload) titles[i] = workload + " (" + titles[i] + ")";
  }
  return titles;
}

// A single run has no interval, and so is never clearly ahead.
bool IsClearlyFaster(const CaseRow& row, const CaseRow& other) {
  const std::optional<Interval> interval = RateRatio(row, other).interval;
  return interval && interval->low > 1;
}

void AddBest(const CaseList& cases, const Dimension& dimension, Words& findings) {
  const std::vector<CaseList> lines = Lines(cases, {dimension});
  const Words titles = Titles(lines);
  const std::string noun = dimension.axis == kThreads ? "thread count" : dimension.name;
  for (size_t i = 0; i < lines.size(); ++i) {
    const CaseRow& best = Fastest(lines[i]);
    const CaseList close = Where(
        lines[i], [&](const CaseRow& row) { return &row != &best && !IsClearlyFaster(best, row); });
    const double top = *dimension.ValueIn(best);
    const std::string rate = RateText(best.work, *best.samples_per_s);
    if (close.empty()) {
      findings.push_back(Concat(titles[i], ": the best ", noun,
                                dimension.axis == kParameters ? " value is " : " is ", top, ", at ",
                                rate, "."));
      continue;
    }
    findings.push_back(Concat(titles[i], ": ", noun, ' ', top, " reached the most, ", rate,
                              ", but ",
                              RateRatio(best, *close[0]).interval
                                  ? Concat(*dimension.ValueIn(*close[0]), " is not clearly slower.")
                                  : "one run cannot tell whether that holds."));
  }
}

// Says where along the line its cases start to beat their rivals for good.
std::string Crossing(const Pairs& pairs, const Dimension& dimension, const std::string& who,
                     const std::string& whom) {
  const auto ratio = [&](size_t i) { return RateRatio(*pairs[i].first, *pairs[i].second); };
  size_t from = pairs.size();
  while (from > 0 && IsClearlyFaster(*pairs[from - 1].first, *pairs[from - 1].second)) --from;
  const size_t shown = std::min(from, pairs.size() - 1);
  const double value = *dimension.ValueIn(*pairs[shown].first);
  const std::string& name = dimension.name;
  const std::string times =
      TimesText(ratio(shown)) + (ratio(shown).interval ? " as fast." : " as fast in one run.");
  if (from == pairs.size()) {
    return Concat(who, " is not clearly ahead of ", whom, " at the largest ", name, ", ", value,
                  ": ", times);
  }
  return Concat(who, from == 0 ? " is ahead of " : " overtakes ", whom,
                from == 0 ? " from the smallest " + name + ", " : " at " + name + " ", value,
                ", where it is ", times);
}

void AddGpuCrossings(const CaseList& cases, const Dimension& dimension, Words& findings) {
  auto rivals = FastestOnCpu(cases);
  const std::vector<CaseList> lines = Lines(Where(cases, OnGpu), {dimension});
  const Words titles = Titles(lines);
  for (size_t i = 0; i < lines.size(); ++i) {
    Pairs pairs;
    for (const CaseRow* row : lines[i]) {
      if (const CaseRow* cpu = rivals[TrainingKey(*row)]) pairs.emplace_back(row, cpu);
    }
    if (pairs.size() < 2) continue;
    findings.push_back(titles[i] + ": " +
                       Crossing(pairs, dimension, "the " + *lines[i][0]->device_name, "the CPU"));
  }
}

// Only the native engine has sparse layers. Any engine's dense ones are their rivals.
void AddSparseCrossings(const CaseList& cases, const Dimension& dimension, Words& findings) {
  const std::vector<CaseList> lines =
      Lines(Where(cases, &CaseRow::engine, run::Engine::kNative), {dimension});
  const Words titles = Titles(lines);
  const auto rivalry = [](const CaseRow& row) {
    return SettingsExcept(
        row,
        {kParameters, kData, kLimit, kTuning, kEngine, kPrecision, kNodes, kRanks, kLength, kSeed},
        {row.work_hash, row.hardware});
  };
  const auto rivals = IndexBy(cases, rivalry);
  for (size_t i = 0; i < lines.size(); ++i) {
    const CaseRow& first = *lines[i][0];
    if (dimension.ValueIn(first) != 0 || first.task != run::Task::kInfer) continue;
    const CaseRow* dense = &Fastest(rivals.at(rivalry(first)));
    Pairs pairs;
    for (size_t j = 1; j < lines[i].size(); ++j) pairs.emplace_back(lines[i][j], dense);
    findings.push_back(titles[i] + ": " +
                       Crossing(pairs, dimension, "the sparse model", "the fastest dense one"));
  }
}

void AddLargest(const CaseList& cases, Words& findings) {
  const auto capacity = [](const CaseRow& row) {
    return SettingsExcept(row,
                          {kParameters, kData, kLimit, kTuning, kEngine, kThreads, kSmt, kNodes,
                           kRanks, kBatch, kLength, kSeed},
                          {row.hardware});
  };
  for (const CaseList& place : GroupBy(cases, capacity)) {
    const size_t too_large = Where(place, &CaseRow::reason, Reason::kOutOfMemory).size();
    const CaseList fitted = Measured(place);
    if (too_large == 0 || fitted.empty()) continue;
    const CaseRow* largest = std::ranges::max(fitted, {}, [](const CaseRow* row) {
      return std::pair(row->param_count, row->batch_per_rank);
    });
    const std::string model =
        largest->param_count
            ? Concat("model that fitted has ", FormatNumber(*largest->param_count), " parameters,")
            : "case that fitted is";
    const Cell batch =
        CellOf(GivenBatch(*largest) ? GivenBatch(*largest) : largest->batch_per_rank);
    findings.push_back(Concat(largest->workload, " on ", TextOf(CellOf(largest->device)), " (",
                              largest->hardware, "): the largest ", model, " at batch ",
                              TextOf(batch), " (", CaseIds(cases).Of(largest), "); ", too_large,
                              " of ", place.size(), " cases ran out of memory."));
  }
}

}  // namespace

std::optional<double> Dimension::ValueIn(const CaseRow& row) const {
  if (axis == kParameters) return ParseNumber<double>(ParametersOf(row)[name]);
  return axis == kBatch ? GivenBatch(row) : row.threads;
}

std::vector<Dimension> DimensionsOf(const CaseList& cases) {
  std::map<Dimension, std::set<std::optional<double>>> values;
  for (const CaseRow* row : cases) {
    for (const auto& [key, text] : ParametersOf(*row))
      values[{key}].insert(ParseNumber<double>(text));
    for (const Dimension& it : {Dimension{"batch", kBatch}, Dimension{"threads", kThreads}})
      values[it].insert(it.ValueIn(*row));
  }
  std::vector<Dimension> dimensions;
  for (const auto& [dimension, taken] : values) {
    if (taken.size() > 1 && !taken.contains(std::nullopt)) dimensions.push_back(dimension);
  }
  return dimensions;
}

std::vector<CaseList> Lines(const CaseList& cases, const std::vector<Dimension>& dimensions) {
  // The values of --set are one setting, so its keys are told apart afterwards.
  const auto if_varied = [&](Axis axis) {
    return std::ranges::count(dimensions, axis, &Dimension::axis) > 0 ? axis : dimensions[0].axis;
  };
  const store::Axes free = {if_varied(kParameters), if_varied(kBatch), if_varied(kThreads)};
  const auto has_all = [&](const CaseRow& row) {
    return std::ranges::all_of(dimensions, [&](auto& it) { return it.ValueIn(row).has_value(); });
  };
  const auto other_parameters = [&](const CaseRow& row) {
    auto others = ParametersOf(row);
    for (const Dimension& dimension : dimensions) others.erase(dimension.name);
    return others;
  };
  std::vector<CaseList> lines;
  for (const CaseList& group : AlikeBut(Where(cases, has_all), free)) {
    for (auto& [others, line] : IndexBy(group, other_parameters)) {
      std::ranges::stable_sort(line, {}, [&](auto* row) { return dimensions[0].ValueIn(*row); });
      if (!AllEqual(line, &CaseRow::settings)) lines.push_back(std::move(line));
    }
  }
  return lines;
}

Words SweepFindings(const CaseList& cases) {
  Words findings;
  for (const CaseList& family : GroupBy(cases, &CaseRow::workload)) {
    const CaseList measured = Measured(family);
    for (const Dimension& dimension : DimensionsOf(measured)) {
      // Other keys of --set may change the work, so that their rates do not compare.
      if (dimension.axis != kParameters || GivesWorkers(*measured[0], dimension.name))
        AddBest(measured, dimension, findings);
      if (dimension.IsSparsity()) AddSparseCrossings(measured, dimension, findings);
      if (dimension.axis != kThreads) AddGpuCrossings(measured, dimension, findings);
    }
    AddLargest(family, findings);
  }
  return findings;
}

std::vector<Section> Sensitivities(const CaseList& cases) {
  std::vector<Section> sections;
  for (const CaseList& family :
       GroupBy(Where(Measured(cases), &CaseRow::flops_per_sample), &CaseRow::workload)) {
    std::vector<Dimension> dimensions = DimensionsOf(family);
    // Threads also differ by hardware, which is compared and not regressed.
    std::erase_if(dimensions, [](const Dimension& it) { return it.axis == kThreads; });
    if (dimensions.size() < 2) continue;
    const std::vector<CaseList> grids = Lines(family, dimensions);
    const Words titles = Titles(grids);
    std::vector<NamedCells> rows;
    for (size_t i = 0; i < grids.size(); ++i) {
      std::vector<std::vector<double>> factors(dimensions.size());
      std::vector<double> flops;
      for (const CaseRow* row : grids[i]) {
        for (size_t j = 0; j < factors.size(); ++j)
          factors[j].push_back(*dimensions[j].ValueIn(*row));
        flops.push_back(*row->samples_per_s * *row->flops_per_sample);
      }
      const std::optional<Sensitivity> fit = FitSensitivity(factors, flops);
      if (!fit || flops.size() < factors.size() + 2) continue;
      rows.push_back({{"what", titles[i]}, {"cases", flops.size()}});
      for (size_t j = 0; j < factors.size(); ++j)
        rows.back().emplace_back(dimensions[j].name, fit->weights[j]);
      rows.back().emplace_back("R²", fit->r_squared);
    }
    if (rows.empty()) continue;
    sections.push_back(
        {"Sensitivity of " + EscapeForTerminal(*family[0]->workload) +
             "'s FLOP/s\nstandardised least-squares weights, as ParaDnn defines them",
         TableOf(rows, std::identity())});
  }
  return sections;
}

}  // namespace trainbench::analysis
