#include "agent/worker/timing/anatomy.h"

#include <array>
#include <map>
#include <utility>

namespace trainbench::worker {
namespace {

constexpr std::array kPhaseNames = {"phase_input_s", "phase_forward_s", "phase_backward_s",
                                    "phase_update_s"};
constexpr int64_t kMostPhaseSteps = 16;
constexpr double kPhaseSeconds = 0.1;
constexpr int kQueueingSteps = 3;

PhaseSeconds TimeEagerStep(const Bench& bench, Engine& engine) {
  PhaseSeconds seconds;
  double last = bench.now();
  engine.StepInPhases([&](StepPhase phase) {
    engine.Wait();
    const double now = bench.now();
    seconds[phase] += now - std::exchange(last, now);
  });
  return seconds;
}

// Returns whether the step waited after its input, before which the device has none of its work.
bool CountWaits(const Bench& bench, Engine& engine) {
  const std::unique_ptr<WaitCounter> counter = engine.CountWaits();
  if (!counter) return false;
  int64_t for_input = 0;
  engine.StepInPhases([&](StepPhase phase) {
    if (phase == StepPhase::kInput) for_input = counter->Count();
  });
  bench.events.Send(Metric{"waits_per_step", static_cast<double>(counter->Count()), "waits"});
  return counter->Count() > for_input;
}

}  // namespace

bool MeasurePhases(const Bench& bench, Engine& engine, const Schedule& schedule) {
  if (TimeEagerStep(bench, engine).empty()) return false;  // The first step chooses kernels.
  NoteProgress();
  std::map<StepPhase, std::vector<double>> times;
  double spent_s = 0;
  std::function<PhaseSeconds()> replay = engine.CapturePhases();
  for (int64_t step = 1; step < kMostPhaseSteps && spent_s < kPhaseSeconds; ++step) {
    const PhaseSeconds phases = replay ? replay() : TimeEagerStep(bench, engine);
    NoteProgress();
    if (!replay && !schedule.IsFull(step)) continue;
    for (const auto& [phase, seconds] : phases) {
      times[phase].push_back(seconds);
      spent_s += seconds;
    }
  }
  replay = nullptr;
  const bool waits = CountWaits(bench, engine);
  engine.Reset();
  for (const auto& [phase, seconds] : times) {
    bench.events.Send(
        Metric{kPhaseNames.at(static_cast<size_t>(phase)), Percentile(seconds, 50), "s"});
  }
  return waits;
}

void MeasureQueueing(const Bench& bench, Engine& engine, bool waits) {
  if (waits || engine.StreamsInput()) {
    return bench.events.Send(Metric{"host_step_s", std::nullopt, "s",
                                    waits ? "each step waits for the device"
                                          : "each step waits for its input to reach the device"});
  }
  std::vector<double> times;
  for (int step = 0; step < kQueueingSteps; ++step) {
    const double start = bench.now();
    engine.Step();
    times.push_back(bench.now() - start);
    engine.Wait();
    NoteProgress();
  }
  bench.events.Send(Metric{"host_step_s", Percentile(times, 50), "s"});
}

}  // namespace trainbench::worker
