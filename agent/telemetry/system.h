#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <vector>

#include "agent/telemetry/gpu_monitor.h"
#include "common/base/process.h"

namespace trainbench::telemetry {

// Holds everything that telemetry reads, so that tests can replace it. It is cheap to copy.
struct System {
  std::filesystem::path root = "/";  // It holds proc/ and sys/.
  std::shared_ptr<GpuMonitor> gpus;
  std::function<double()> now = MonotonicSeconds;
  std::function<std::vector<uint32_t>()> allowed_cpus = AllowedCpus;
};

// Opens this machine, or the root that TRAINBENCH_SYSTEM_ROOT names. It may block for seconds while
// the GPUs' driver wakes up.
System OpenSystem();

}  // namespace trainbench::telemetry
