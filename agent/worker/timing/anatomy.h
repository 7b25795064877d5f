// Where a step's time goes. These run extra steps, so the engine must be reset afterwards.
#pragma once

#include "agent/worker/engine.h"
#include "agent/worker/timing/stopwatch.h"

namespace trainbench::worker {

// Sends the metrics phase_input_s, phase_forward_s, phase_backward_s and phase_update_s: medians
// of a few steps, which are replayed if the measured ones are, and else wait for the device after
// each phase. Where the engine counts them, it also sends waits_per_step. It leaves the engine
// reset, and returns whether a step waits for its own work.
bool MeasurePhases(const Bench& bench, Engine& engine, const Schedule& schedule);

// Sends host_step_s: how long the host takes to queue one step for an idle device. It has no value
// for a step that `waits`, whose time on the host would include the device's.
void MeasureQueueing(const Bench& bench, Engine& engine, bool waits);

}  // namespace trainbench::worker
