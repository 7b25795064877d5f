#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "trainbench/v1/events.pb.h"

namespace trainbench::agent {

// Tiny epochs bring windows, epochs and phases faster than they are worth storing, and events wait
// in memory until they are stored. Beyond a generous burst, this joins windows and keeps only the
// latest epoch and phase, so that totals and the last values stay right. A return to the
// phase "warmup" is never left out, since it discards the windows before it.
class Thinner {
 public:
  explicit Thinner(std::function<void(v1::WorkerEvent)> pass) : pass_(std::move(pass)) {}

  static bool Takes(const v1::WorkerEvent& event) {
    return event.has_window() || event.has_epoch() || event.has_phase();
  }

  void Add(v1::WorkerEvent event);
  // Call it once a second.
  void Tick();
  // Passes on what it holds.
  void Flush();

 private:
  static constexpr int kBurst = 100'000;
  static constexpr int kEachSecond = 100;

  std::function<void(v1::WorkerEvent)> pass_;
  int allowance_ = kBurst;
  uint32_t joined_ = 0;  // Later windows are numbered without them.
  std::optional<v1::WorkerEvent> warm_up_;
  std::optional<v1::WorkerEvent> window_;
  std::optional<v1::WorkerEvent> epoch_;
  std::optional<v1::WorkerEvent> phase_;
};

}  // namespace trainbench::agent
