#include "agent/daemon/pauses.h"

#include <algorithm>
#include <ctime>
#include <utility>

#include "common/base/process.h"
#include "common/base/table.h"
#include "common/base/text.h"

namespace trainbench::agent {
namespace {

// Shorter stops are those of a throttle or a profiler, which slow all of a run alike.
constexpr double kShortestStopSeconds = 0.25;
// A busy machine can delay the agent for less, and heartbeats can tell nothing of less.
constexpr double kShortestGapSeconds = 1.5;
// Before the worker's first heartbeat nothing speaks for it, and it measures nothing.
constexpr double kShortestEarlyGapSeconds = 5;

}  // namespace

void PauseWatch::NoteHeartbeat() { ++heartbeats_; }

void PauseWatch::NoteMeasuring() { measuring_at_ = measuring_at_.value_or(last_.now); }

void PauseWatch::Note(const Look& look, std::optional<Lifetime> lifetime) {
  const Look last = std::exchange(last_, look);
  const int heartbeats = std::exchange(heartbeats_, 0);
  const auto found = [&](const char* how, double seconds) {
    if (pause_.empty()) pause_ = Concat(how, " for ", FormatNumber(seconds), " s");
  };
  if (look.slept_s - last.slept_s > kShortestStopSeconds) {
    found("asleep with its machine", look.slept_s - last.slept_s);
  }

  if (look.continued || (held_at_ && !look.held)) {
    // A stop that we did not see begin took in the agent too, which missed its next look.
    const double seconds = look.now - held_at_.value_or(last.now + kLookSeconds);
    if (seconds >= kShortestStopSeconds) found("paused", seconds);
    held_at_.reset();
  }
  if (look.held && !held_at_) held_at_ = look.now;

  // A worker that has finished was not there for the rest of the gap.
  double until = look.now;
  if (lifetime) {
    const double began =
        std::max(started_at_ + lifetime->before_measuring_s, measuring_at_.value_or(0));
    until = std::min(until, began + lifetime->since_s);
  }
  const double gap = until - last.now;
  // One that was paused too has at most a heartbeat from before, and one from after.
  const bool was_silent = heartbeats < std::max(gap / 2, std::min(gap - 1.5, 3.0));
  if (gap >= (beats_ ? kShortestGapSeconds : kShortestEarlyGapSeconds) && was_silent) {
    found("paused", gap);
  }
  beats_ = beats_ || heartbeats > 0;
}

double SleptSeconds() {
  timespec since_boot{};
  clock_gettime(CLOCK_BOOTTIME, &since_boot);
  return since_boot.tv_sec + since_boot.tv_nsec / 1e9 - MonotonicSeconds();
}

}  // namespace trainbench::agent
