#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "common/base/process.h"

namespace trainbench::telemetry {

class Nvml;

// The calling thread's affinity mask.
std::vector<uint32_t> AllowedCpus();

// Everything that telemetry reads, so that tests can replace it. Cheap to copy.
struct System {
  // Holds proc/ and sys/.
  std::filesystem::path root = "/";
  // Null when it cannot be used; nvml_problem then says why.
  std::shared_ptr<Nvml> nvml;
  std::string nvml_problem;
  std::function<double()> now = MonotonicSeconds;
  std::function<std::vector<uint32_t>()> allowed_cpus = AllowedCpus;
};

// This machine. TRAINBENCH_SYSTEM_ROOT names another root, and TRAINBENCH_NVML another library
// than libnvidia-ml.so.1. May block for seconds while the driver wakes up.
System OpenSystem();

}  // namespace trainbench::telemetry
