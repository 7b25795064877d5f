#include "coordinator/client/analysis/cases.h"

#include <cmath>
#include <nlohmann/json.hpp>

namespace trainbench::analysis {
namespace {

const Words kSameForRivals = {"work_hash", "global_batch", "tuning"};

}  // namespace

LogSample SampleOf(const Record& of_case) {
  return {static_cast<int64_t>(of_case.Number("runs")), std::log(of_case.Number("samples_per_s")),
          of_case.Number("log_deviation")};
}

Estimate RateRatio(const Record& of_case, const Record& other) {
  return Ratio(SampleOf(of_case), SampleOf(other));
}

Records Measured(const Records& cases) {
  return Where(cases, [](const Record& of) { return Rate(of) > 0; });
}

Records Unfinished(const Records& cases) {
  return Where(cases, [](const Record& of) { return of.Text("state") != "succeeded"; });
}

double Units(const Record& of) {
  return of.Number("ranks") * (of.Text("device") == "cpu" ? of.Number("threads") : 1);
}

std::map<std::string, std::string> ParametersOf(const Record& of) {
  std::map<std::string, std::string> parameters;
  const auto parsed = nlohmann::json::parse(of.Text("settings"), nullptr, false);
  if (!parsed.is_object()) return parameters;
  for (const auto& [key, value] : parsed.items()) {
    parameters[key] = value.is_string() ? value.get<std::string>() : value.dump();
  }
  return parameters;
}

CpuRivals::CpuRivals(const Records& measured) {
  for (const Record& of : Where(measured, "device", "cpu")) {
    if (of.Text("engine") == "slide") continue;  // Its samples are less work.
    Record& known = fastest_.emplace(of.Cells(kSameForRivals), of).first->second;
    if (Rate(of) > Rate(known)) known = of;
  }
}

const Record* CpuRivals::Of(const Record& gpu) const {
  const auto found = fastest_.find(gpu.Cells(kSameForRivals));
  return found == fastest_.end() ? nullptr : &found->second;
}

}  // namespace trainbench::analysis
