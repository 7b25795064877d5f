#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include "agent/telemetry/reading.h"

namespace trainbench::telemetry {

// Measures the energy of all CPU packages, whoever uses them.
class Rapl {
 public:
  explicit Rapl(const std::filesystem::path& root);

  // The counters wrap within minutes, so call it every few seconds.
  Reading<double> JoulesSinceLastCall();

 private:
  struct Package {
    std::filesystem::path counter;
    std::optional<uint64_t> range;
    std::optional<uint64_t> last;
  };

  std::vector<Package> packages_;
};

}  // namespace trainbench::telemetry
