// Predicts a candidate's step and memory from its probes. These functions are pure.
#pragma once

#include "coordinator/client/plan/exchanges.h"
#include "coordinator/client/plan/probes.h"
#include "coordinator/statistics/statistics.h"
#include "coordinator/store/rows.h"

namespace trainbench::plan {

// What the runs of one probe showed.
struct Timing {
  store::CaseRow row;
  // These are shares of a step. The first two leave out the waits that can be told apart.
  double update = 0, backward = 2.0 / 3, waiting = 0;
  Link link;
  std::optional<double> epoch_samples;
};
using Timings = std::map<std::string, Timing>;  // The key is the probe's.

struct Forecast {
  analysis::Estimate step_s;
  double communication = 0;  // It is a share of the step.
  double peak_bytes = 0;
  const Timing* deepest = nullptr;  // It shows where and how the candidate would run.
  std::string extrapolated;
};

// Returns nothing for a candidate that has a `why_not`, and gives it one if a probe has failed or
// shows that it would not fit. `timings` must outlive the forecast.
std::optional<Forecast> Predict(const Subject& subject, Candidate& candidate, const Basis& basis,
                                const Timings& timings);

}  // namespace trainbench::plan
