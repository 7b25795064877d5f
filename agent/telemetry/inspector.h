#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/base/text.h"
#include "trainbench/v1/agent.pb.h"

namespace trainbench::telemetry {

// What one test found on one device. A fault outweighs what could not be read.
struct Findings {
  // Each names a cause and a remedy.
  Words faults, unread;
  // It is shown if all is well.
  std::string remark;
  std::optional<double> value, reference;
  std::string unit;
};

// One test of one device. It reads the state before the run when it is made. Calls block.
class Inspector {
 public:
  Inspector(std::string test, std::string device)
      : test_(std::move(test)), device_(std::move(device)) {}
  virtual ~Inspector() = default;
  Inspector(const Inspector&) = delete;
  Inspector& operator=(const Inspector&) = delete;

  // Is called now and then while the run is being measured.
  virtual void SampleUnderLoad() {}
  // Judges the run's first `seconds`. Returns nothing if the hardware lacks what is tested.
  std::optional<v1::Inspection> Report(double seconds);

 private:
  virtual std::optional<Findings> Examine(double seconds) = 0;

  std::string test_;
  std::string device_;
};

using Inspectors = std::vector<std::unique_ptr<Inspector>>;

// A counter that has fallen was reset meanwhile.
inline uint64_t Growth(uint64_t before, uint64_t after) {
  return after >= before ? after - before : after;
}

// Healthy hardware corrects a few errors. A run of less than a minute gets a whole minute's share.
bool IsFlood(uint64_t errors, double seconds, double allowed_per_minute);

}  // namespace trainbench::telemetry
