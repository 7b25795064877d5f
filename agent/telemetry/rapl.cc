#include "agent/telemetry/rapl.h"

#include <utility>

#include "agent/telemetry/kernel_files.h"
#include "common/base/text.h"

namespace trainbench::telemetry {

Rapl::Rapl(const std::filesystem::path& root) {
  for (const auto& zone : ListFolder(root / "sys/class/powercap")) {
    // Subzones are parts of their package, and intel-rapl-mmio repeats it.
    if (zone.filename().string().starts_with("intel-rapl:") &&
        ReadTrimmed(zone / "name").starts_with("package-")) {
      packages_.push_back({.counter = zone / "energy_uj",
                           .range = ReadNumber(zone / "max_energy_range_uj"),
                           .last = ReadNumber(zone / "energy_uj")});
    }
  }
}

Reading<double> Rapl::JoulesSinceLastCall() {
  if (packages_.empty()) return {.problem = "this machine has no RAPL counters"};
  uint64_t microjoules = 0;
  std::string problem;
  for (Package& package : packages_) {
    const auto now = ReadNumber(package.counter);
    const auto before = std::exchange(package.last, now);
    if (!now || !before) {
      problem =
          Concat("cannot read ", package.counter.string(), "; since Linux 5.10 only root may");
    } else if (*now >= *before) {
      microjoules += *now - *before;
    } else if (package.range >= before) {
      microjoules += *package.range - *before + *now;
    } else {
      problem = "a RAPL counter wrapped, and its range is unknown";
    }
  }
  if (!problem.empty()) return {.problem = problem};
  return {.value = microjoules / 1e6};
}

}  // namespace trainbench::telemetry
