#include "coordinator/client/analysis/cases.h"

#include <nlohmann/json.hpp>

namespace trainbench::analysis {

CaseList Unfinished(const CaseList& cases) {
  return Where(cases, [](const CaseRow& row) {
    return row.state != run::State::kSucceeded || IsUnsteady(row);
  });
}

std::optional<Estimate> Throughput(const CaseRow& row) {
  if (!row.samples_per_s) return std::nullopt;
  if (!row.samples_per_s_low || !row.samples_per_s_high) return Estimate{*row.samples_per_s};
  return Estimate{*row.samples_per_s, Interval{*row.samples_per_s_low, *row.samples_per_s_high}};
}

double Units(const CaseRow& row) { return row.ranks * (OnCpu(row) ? row.threads.value_or(1) : 1); }

std::optional<int64_t> GivenBatch(const CaseRow& row) {
  if (row.work != Work::kScript) return row.batch_per_rank;
  if (!row.given_global_batch) return std::nullopt;
  return (*row.given_global_batch + row.ranks - 1) / row.ranks;
}

std::map<std::string, std::string> ParseParameters(const Cell& json) {
  std::map<std::string, std::string> parameters;
  const auto parsed = nlohmann::json::parse(TextOf(json), nullptr, false);
  if (!parsed.is_object()) return parameters;
  for (const auto& [key, value] : parsed.items()) {
    parameters[key] = value.is_string() ? value.get<std::string>() : value.dump();
  }
  return parameters;
}

std::map<std::string, std::string> ParametersOf(const CaseRow& row) {
  return ParseParameters(SettingOf(row, Axis::kParameters));
}

bool GivesWorkers(const CaseRow& row, const std::string& key) {
  if (row.work != Work::kScript) return false;
  const auto arguments = nlohmann::json::parse(*row.script_arguments, nullptr, false);
  std::string names = key;
  for (size_t i = 0; arguments.is_array() && i < arguments.size(); ++i) {
    const std::string word = arguments[i].get<std::string>();
    const size_t place = word.find('{' + key + '}');
    if (place == std::string::npos) continue;
    names += place == 0 && i > 0 ? arguments[i - 1].get<std::string>() : word;
  }
  return Lowercase(names).find("worker") != std::string::npos;
}

Row ScalingFamily(const CaseRow& row) {
  using enum Axis;
  // Storage's hash leaves out the folder.
  const Cell folder = row.work == Work::kStorage ? Cell(ParametersOf(row)["path"]) : Cell();
  // The hash stands for the first five, and the precision that was used for the one asked for.
  return SettingsExcept(row,
                        {kWorkload, kParameters, kData, kLimit, kTask, kPrecision, kThreads, kNodes,
                         kRanks, kBatch, kLength, kSeed},
                        {row.work_hash, row.precision, row.hardware, folder});
}

std::map<Row, const CaseRow*> FastestOnCpu(const CaseList& measured) {
  std::map<Row, const CaseRow*> fastest;
  for (const CaseRow* row : Where(measured, OnCpu)) {
    if (SkipsWork(*row)) continue;
    const CaseRow*& known = fastest[TrainingKey(*row)];
    if (known == nullptr || row->samples_per_s > known->samples_per_s) known = row;
  }
  return fastest;
}

}  // namespace trainbench::analysis
