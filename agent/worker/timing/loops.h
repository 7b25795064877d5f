// The timing loops: for a model, for a collective and for a ceiling.
#pragma once

#include <functional>
#include <memory>

#include "agent/worker/engine.h"
#include "agent/worker/timing/stopwatch.h"

namespace trainbench::worker {

struct ModelPlan {
  Schedule schedule;
  Length length;
  bool trains = true;
  bool has_accuracy = true;
  bool has_test = true;
  bool exchanges = false;     // Training steps average gradients with other ranks.
  bool queues = false;        // The device works on after Step() has returned.
  int64_t test_interval = 0;  // See model::Model.
};

// Warms the engine up, measures it and tests it, sending `started` and every event up to the phase
// "report". Returns what it measured. Throws kDiverged on all ranks together.
Finished MeasureModel(const Bench& bench, Engine& engine, const ModelPlan& plan, Started started);

// Makes the operation for a whole buffer of that many floats.
using CollectiveMaker = std::function<std::unique_ptr<Collective>(int64_t elements)>;

// Sweeps the message sizes, sending every event up to the phase "report". Each size gets the
// length's steps, or an equal part of its seconds. Throws kWrongResult on all ranks if
// one receives a wrong value.
Finished MeasureCollective(const Bench& bench, const CollectiveMaker& make,
                           const CollectiveWork& work, const Length& length, int world,
                           Started started);

// Measures one operation whose rate is the result. Each rank works alone, at the same time.
Finished MeasureCeiling(const Bench& bench, Ceiling& ceiling, const std::string& kind,
                        const Length& length, Started started);

}  // namespace trainbench::worker
