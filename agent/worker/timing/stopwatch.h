// The pieces that all timing loops are made of.
#pragma once

#include <cstdint>
#include <functional>

#include "agent/worker/events.h"
#include "agent/worker/group.h"
#include "agent/worker/timing/steady.h"

namespace trainbench::worker {

// Steps can be quick for a while, as when a loader has batches in store. So a stretch of steps is
// at most this many times as long as the one before.
inline constexpr int64_t kMostGrowth = 8, kMostWarmUpGrowth = 2;

// Where a timing loop runs.
struct Bench {
  std::function<double()> now;  // It returns the seconds on a monotonic clock.
  Group& group;
  Events& events;
  int rank = 0;
};

// Runs that many steps, waits for the device, and returns this rank's seconds.
using TimedSteps = std::function<double(int64_t steps)>;

// Returns how many steps of `step_s` fill `seconds`, and at least one.
int64_t StepsFor(double seconds, double step_s);

// Uses the nearest-rank method.
double Percentile(std::vector<double> values, size_t percent);

struct Pace {
  double step_s = 0;  // The slowest rank's time.
  int64_t steps = 1;  // The last block had so many.
};

// Runs blocks of steps until their time settles. Every rank runs equally many.
Pace RunWarmUp(Group& group, const TimedSteps& run, double block_s = kWarmUpBlockSeconds);

}  // namespace trainbench::worker
