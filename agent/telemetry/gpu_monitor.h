#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "agent/telemetry/reading.h"
#include "trainbench/v1/events.pb.h"
#include "trainbench/v1/node.pb.h"

namespace trainbench::telemetry {

class Inspector;

struct GpuProcess {
  uint32_t pid = 0;  // It may be the host's number, and not our container's.
  // The share of the last second in which it computed. The driver cannot tell under MIG.
  std::optional<double> utilisation;
};

// Finds and reads the GPUs of one vendor. Calls block, and never fail: without a driver, there are
// no GPUs and no readings. Thread-safe.
class GpuMonitor {
 public:
  virtual ~GpuMonitor() = default;
  // Adds the driver and the GPUs that this process may use, or why a GPU cannot be used.
  virtual void AddGpus(v1::Node& node) const = 0;
  // Returns the fraction of the time in which the GPU computes.
  virtual Reading<double> Utilisation(const std::string& uuid) const = 0;
  // Sets those of the GPU's memory, power, clock, temperature and throttling that can be read.
  virtual void AddSensors(const std::string& uuid, v1::Telemetry& sample) const = 0;
  // Returns the processes that have the GPU open, or nothing if they cannot be listed.
  virtual std::optional<std::vector<GpuProcess>> Processes(const std::string& uuid) const = 0;
  // Returns the energy since the driver was loaded. It takes too long to call every second.
  virtual Reading<double> EnergyJoules(const std::string& uuid) const = 0;
  // Starts the tests of the GPU's own health. This monitor must outlive them.
  virtual std::vector<std::unique_ptr<Inspector>> Inspect(const std::string& uuid) const = 0;
};

}  // namespace trainbench::telemetry
