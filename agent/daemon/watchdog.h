#pragma once

#include "agent/daemon/context.h"

namespace trainbench::agent {

// Decides when a worker is silent, stuck or flooding the agent with events. It counts ticks and
// reads no clock, so that a pause of the agent itself is not held against the worker.
class Watchdog {
 public:
  Watchdog(const Config& config, bool in_python) : config_(config), in_python_(in_python) {}

  // Both methods return a failure if the worker must be killed.
  std::optional<v1::Failure> Note(const v1::WorkerEvent& event, int64_t bytes);
  // Call it once a second. `held` says that the worker is stopped or frozen.
  std::optional<v1::Failure> Tick(const std::string& phase, bool held);

 private:
  // Events wait in memory until they are stored. A worker needs about a hundredth of this rate.
  static constexpr int64_t kBytesPerSecond = 64 << 10;
  static constexpr int64_t kBurstBytes = 4 << 20;

  const Config& config_;
  bool in_python_;
  bool has_spoken_ = false;
  int silent_ticks_ = 0;
  int stuck_ticks_ = 0;
  uint64_t progress_ = 0;
  int64_t allowance_bytes_ = kBurstBytes;
};

}  // namespace trainbench::agent
