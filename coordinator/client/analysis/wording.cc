#include "coordinator/client/analysis/wording.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "common/base/text.h"

namespace trainbench::analysis {
namespace {

const std::vector<SettingColumn> kSettings = {
    {"workload", "workload", "{}"},
    {"settings", "set", "with {}"},
    {"data", "data", "on {} data"},
    {"data_limit", "limit", "(a subset of {})"},
    {"task", "task", "task {}"},
    {"tuning", "tuning", "{}"},
    {"engine", "engine", "{}"},
    {"precision", "precision", "{}"},
    {"requested_precision", "asked for", "asked for {}"},
    {"no_graph", "no graph", "no graph", "0"},
    {"device", "device", "{}"},
    {"threads", "threads", "threads {}"},
    {"smt", "smt", "counted as {}", "cores"},
    {"node_count", "nodes", "{} nodes", "1"},
    {"ranks", "ranks", "{} ranks", "1"},
    {"batch_per_rank", "batch", "batch {}"},
    {"global_batch", "global batch", "global batch {}"},
    {"length", "length", "{}"},
    {"seed", "seed", "seed {}", "0"},
    {"site", "site", "site {}"},
    {"cluster", "cluster", "cluster {}"},
    {"partition", "partition", "partition {}"},
    {"node", "node", "{}"},
    {"hardware", "hardware", "{}"},
    {"network", "network", "network {}"},
    {"driver_version", "driver", "driver {}"},
    {"framework_version", "version", "{}"},
};

const std::map<std::string, std::string> kHeadings = {
    {"campaign_id", "campaign"},    {"job_id", "job"},
    {"macs", "multiply-adds"},      {"macs_per_sample", "multiply-adds"},
    {"param_count", "parameters"},  {"run_id", "run"},
    {"samples_per_s", "samples/s"}, {"train_s", "seconds"},
};

bool Repeats(const Records& cases, std::string_view column, std::string_view other) {
  return std::ranges::all_of(cases, [&](const Record& of) { return of[column] == of[other]; });
}

// Whether cases that agree in `by` also agree in `column`.
bool Follows(const Records& cases, const std::string& column, const Words& by) {
  return std::ranges::all_of(GroupBy(cases, by),
                             [&](const Records& group) { return AllEqual(group, column); });
}

}  // namespace

Cell SettingColumn::Readable(const Record& of) const {
  if (std::string_view(column) == "smt")
    return of.Number(column) > 0 ? "hardware threads" : "cores";
  if (std::string_view(column) != "settings") return of[column];
  return TextOrNull(ParametersText(ParametersOf(of)));
}

std::string SettingColumn::Phrase(const Record& of) const {
  const std::string value = TextOf(Readable(of));
  return value.empty() || value == usual ? "" : fmt::format(fmt::runtime(phrase), value);
}

std::string Heading(std::string column) {
  const auto setting =
      std::ranges::find_if(kSettings, [&](const SettingColumn& s) { return column == s.column; });
  if (setting != kSettings.end()) return setting->label;
  if (kHeadings.contains(column)) return kHeadings.at(column);
  std::ranges::replace(column, '_', ' ');
  return column;
}

std::vector<SettingColumn> SettingColumns(const Records& cases) {
  std::vector<SettingColumn> columns = kSettings;
  std::erase_if(columns, [&](const SettingColumn& setting) {
    const std::string_view column = setting.column;
    return (column == "requested_precision" && Repeats(cases, column, "precision")) ||
           (column == "global_batch" && Repeats(cases, column, "batch_per_rank"));
  });
  return columns;
}

Words Labels(const Records& cases) {
  // These say where a case ran, so they are never left out for following from the others.
  const Words places = {"device", "partition", "node"};
  Words named;
  std::vector<Words> parts(cases.size());
  for (const SettingColumn& setting : SettingColumns(cases)) {
    if (AllEqual(cases, setting.column)) continue;
    const bool is_place = std::ranges::count(places, setting.column) > 0;
    if (!is_place && !named.empty() && Follows(cases, setting.column, named)) continue;
    named.emplace_back(setting.column);
    for (size_t i = 0; i < cases.size(); ++i) {
      std::string phrase = setting.Phrase(cases[i]);
      if (phrase.empty() && named.back() == "ranks") phrase = "1 rank";
      if (phrase.empty() && named.back() == "node_count") phrase = "1 node";
      if (phrase.starts_with("with ")) phrase.erase(0, 5);
      if (!phrase.empty()) parts[i].push_back(phrase);
    }
  }
  Words labels;
  for (size_t i = 0; i < cases.size(); ++i) {
    labels.push_back(parts[i].empty() ? cases[i].Text("workload") : Join(parts[i], ", "));
  }
  return labels;
}

std::map<Cell, Cell> VaryingSettings(const Table& asked, const Words& shown) {
  const Records cases = RecordsOf(asked);
  std::vector<SettingColumn> varying = kSettings;
  std::erase_if(varying, [&](const SettingColumn& setting) {
    return std::ranges::count(asked.columns, setting.column) == 0 ||
           std::ranges::count(shown, setting.column) > 0 || AllEqual(cases, setting.column);
  });
  std::map<Cell, Cell> labels;
  for (const Record& of : cases) {
    Words phrases;
    for (SettingColumn setting : varying) {
      // The usual value goes without saying only where it is a flag's.
      if (std::string_view(setting.column) != "no_graph") setting.usual = "";
      std::string phrase = setting.Phrase(of);
      if (phrase.starts_with("with ")) phrase.erase(0, 5);
      if (phrase.starts_with("on ")) phrase.erase(0, 3);
      if (phrase == "1 nodes" || phrase == "1 ranks") phrase.pop_back();
      if (!phrase.empty()) phrases.push_back(phrase);
    }
    labels[of["case_id"]] = TextOrNull(Join(phrases, ", "));
  }
  return labels;
}

Words GroupLabels(const std::vector<Records>& groups) {
  Records firsts;
  for (const Records& group : groups) firsts.push_back(group.front());
  return Labels(firsts);
}

std::string Again(const Record& of, const std::string& options) {
  return "trainbench run --like " + of.Text("case_id") + " " + options;
}

std::vector<Records> AlikeBut(const Records& cases, const Words& columns) {
  Words same;
  for (const SettingColumn& setting : kSettings) same.emplace_back(setting.column);
  std::erase_if(same, [&](const std::string& column) {
    return column == "node" || column == "network" || std::ranges::count(columns, column) > 0;
  });
  std::vector<Records> groups;
  for (const Records& group : GroupBy(cases, same)) {
    const bool distinct = GroupBy(group, columns).size() == group.size();
    std::ranges::move(GroupBy(group, distinct ? Words{} : Words{"campaign_id", "node"}),
                      std::back_inserter(groups));
  }
  return groups;
}

std::string ParametersText(const std::map<std::string, std::string>& parameters) {
  Words pairs;
  for (const auto& [key, value] : parameters) pairs.push_back(Concat(key, '=', value));
  return Join(pairs, " ");
}

std::string ShortCaseId(const std::string& case_id) {
  return case_id.substr(case_id.rfind('-') + 1);
}

RateUnit UnitOf(const std::string& workload) {
  if (workload == "matmul") return {"GFLOP/s", 1e-3};
  if (workload == "memory" || workload == "transfer") return {"GB/s", 1e-3};
  return {"samples/s"};
}

std::string RateText(const std::string& workload, double samples_per_s) {
  const RateUnit unit = UnitOf(workload);
  return FormatNumber(samples_per_s * unit.scale) + " " + unit.name;
}

Cell WithInterval(const Record& of, const std::string& column,
                  const std::function<std::string(double)>& show, const std::string& unit) {
  const auto value = of.Find(column), low = of.Find(column + "_low");
  if (!value) return {};
  if (!low) return show(*value) + unit;
  return fmt::format("{}{} ({} to {})", show(*value), unit, show(*low),
                     show(of.Number(column + "_high")));
}

std::string TimesText(const Estimate& ratio) {
  const std::string text = fmt::format("{:.2f} times", ratio.value);
  if (!ratio.interval) return "about " + text;
  return fmt::format("{} ({:.2f} to {:.2f})", text, ratio.interval->low, ratio.interval->high);
}

std::string PercentText(double fraction) {
  const bool small = fraction != 0 && std::abs(fraction) < 0.095;
  return fmt::format("{:.{}f} %", 100 * fraction, small ? 1 : 0);
}

std::string DurationText(double seconds) {
  const auto [size, unit] = seconds < 0.9995   ? std::pair(1e-3, "ms")
                            : seconds < 120    ? std::pair(1.0, "s")
                            : seconds < 7200   ? std::pair(60.0, "min")
                            : seconds < 259200 ? std::pair(3600.0, "h")
                                               : std::pair(86400.0, "days");
  const double value = seconds / size;
  return value < 999.5 ? fmt::format("{:.3g} {}", value, unit) : FormatNumber(value) + " " + unit;
}

}  // namespace trainbench::analysis
