#include "agent/daemon/pauses.h"

#include <algorithm>
#include <ctime>
#include <utility>

#include "common/base/process.h"
#include "common/base/table.h"
#include "common/base/text.h"

namespace trainbench::agent {

void PauseWatch::NoteHeartbeat(double now) {
  ++heartbeats_;
  // A quick script can be measuring before the first observation.
  beats_ = beats_ || now - last_.now <= 2 * kIntervalSeconds;
}

void PauseWatch::Note(const Observation& seen, std::optional<Lifetime> lifetime) {
  // Shorter stops are those of a throttle or a profiler, which slow all of a run alike.
  constexpr double kShortestStopSeconds = 0.25;
  // A shorter gap can come from a busy machine, and heartbeats are too rare to judge it.
  constexpr double kShortestGapSeconds = 1.5;
  // Before its first heartbeat, a worker cannot show that it runs, and it measures nothing.
  constexpr double kShortestEarlyGapSeconds = 5;

  const Observation last = std::exchange(last_, seen);
  const int heartbeats = std::exchange(heartbeats_, 0);
  const auto found = [&](const char* how, double seconds) {
    if (pause_.empty()) pause_ = Concat(how, " for ", FormatNumber(seconds), " s");
  };
  if (seen.slept_s - last.slept_s > kShortestStopSeconds) {
    found("asleep with its machine", seen.slept_s - last.slept_s);
  }

  if (seen.continued || (held_at_ && !seen.held)) {
    // If the stop was not seen to begin, it stopped the agent too, before its next observation.
    const double seconds = seen.now - held_at_.value_or(last.now + kIntervalSeconds);
    if (seconds >= kShortestStopSeconds) found("paused", seconds);
    held_at_.reset();
  }
  if (seen.held && !held_at_) held_at_ = seen.now;

  // A worker that has finished was not there for the rest of the gap.
  double until = seen.now;
  if (lifetime) {
    const double began =
        std::max(started_at_ + lifetime->before_measuring_s, measuring_at_.value_or(0));
    until = std::min(until, began + lifetime->since_s);
  }
  const double gap = until - last.now;
  // A worker that was paused too has at most a heartbeat from before, and one from after.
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
