#include <algorithm>
#include <cmath>

#include "agent/worker/timing/loops.h"
#include "common/base/text.h"

namespace trainbench::worker {
namespace {

// A sweep warms up for each of its many sizes.
constexpr double kShortBlockSeconds = kWarmUpBlockSeconds / 4;

// What turns the algorithm's bandwidth into that of the busiest link, as in nccl-tests.
double BusFactor(const std::string& operation, int world) {
  if (operation == "sendrecv") return 1;
  return (operation == "allreduce" ? 2.0 : 1.0) * (world - 1) / world;
}

void RequireRightValues(const Bench& bench, Collective& collective, const std::string& what) {
  const auto verdicts = bench.group.Gather({collective.Check() ? 1.0 : 0.0});
  for (size_t rank = 0; rank < verdicts.size(); ++rank) {
    if (verdicts[rank][0] == 1) continue;
    throw Failure(Reason::kWrongResult, Concat("rank ", rank, " received wrong values from ", what),
                  "have its device and network checked", verdicts[bench.rank][0] == 1);
  }
}

// Warms up, measures and checks one operation after another, and adds them to one result.
class OperationLoop {
 public:
  OperationLoop(const Bench& bench, Started started)
      : bench_(bench), started_(std::move(started)) {}

  // Runs `steps` steps, or if that is 0, for `seconds`. Returns the slowest rank's mean step time.
  double Measure(Collective& operation, const std::string& what, int64_t steps, double seconds,
                 int64_t samples_per_step) {
    const double start = bench_.now();
    const TimedSteps run = [&](int64_t count) {
      const double first = bench_.now();
      for (int64_t i = 0; i < count; ++i) operation.Step();
      operation.Wait();
      NoteProgress();
      return bench_.now() - first;
    };
    RequireRightValues(bench_, operation, what);
    double step_s = RunWarmUp(bench_.group, run, kShortBlockSeconds).step_s;
    result.warmup_s += bench_.now() - start;

    if (windows_ == 0) bench_.events.Send(started_);
    bench_.events.Phase("measure");
    int64_t done = 0;
    double elapsed_s = 0;
    while (steps > 0 ? done < steps : elapsed_s < seconds) {
      const int64_t left = steps > 0 ? steps - done : StepsFor(seconds - elapsed_s, step_s);
      const int64_t count = std::min(StepsFor(kWindowSeconds, step_s), left);
      const double own_s = run(count), slowest_s = bench_.group.Largest(own_s);
      bench_.events.Send(Window{windows_++, count, count * samples_per_step, own_s});
      done += count;
      elapsed_s += slowest_s;
      step_s = slowest_s / count;
      result.train_s += own_s;
    }
    result.steps += done;
    result.samples += done * samples_per_step;

    bench_.events.Phase("test");
    RequireRightValues(bench_, operation, what);
    return elapsed_s / done;
  }

  Finished result;

 private:
  const Bench& bench_;
  Started started_;
  int64_t windows_ = 0;
};

}  // namespace

Finished MeasureCollective(const Bench& bench, const CollectiveMaker& make,
                           const CollectiveWork& work, const Length& length, int world,
                           Started started) {
  started.planned_steps = length.steps * work.message_bytes.size();
  OperationLoop loop(bench, std::move(started));
  // Later sizes warm up in the phase "test", since a return to "warmup" would discard the others.
  bench.events.Phase("warmup");
  for (const int64_t asked : work.message_bytes) {
    const int64_t elements = std::max<int64_t>(1, asked / sizeof(float) / world) * world;
    const double latency =
        loop.Measure(*make(elements), Concat(work.operation, " of ", asked, " bytes"), length.steps,
                     length.seconds / work.message_bytes.size(), /*samples_per_step=*/0);
    const double bandwidth = elements * sizeof(float) / latency;
    bench.events.Send(Metric{Concat("latency/", asked), latency, "s"});
    bench.events.Send(Metric{Concat("algbw/", asked), bandwidth, "B/s"});
    bench.events.Send(
        Metric{Concat("busbw/", asked), bandwidth * BusFactor(work.operation, world), "B/s"});
  }
  bench.events.Phase("report");
  return loop.result;
}

Finished MeasureCeiling(const Bench& bench, Ceiling& ceiling, const std::string& kind,
                        const Length& length, Started started) {
  started.planned_steps = length.steps;
  OperationLoop loop(bench, std::move(started));
  bench.events.Phase("warmup");
  loop.Measure(ceiling, kind, length.steps, length.seconds, std::llround(ceiling.Amount() / 1e6));
  const double rate =
      ceiling.OwnRate().value_or(ceiling.Amount() / (loop.result.train_s / loop.result.steps));
  bench.events.Send(Metric{"ceiling", rate, kind == "matmul" || kind == "peak" ? "FLOP/s" : "B/s"});
  if (kind == "memtest")
    bench.events.Send(Metric{"tested_bytes", static_cast<double>(ceiling.Amount()), "B"});
  bench.events.Phase("report");
  return loop.result;
}

}  // namespace trainbench::worker
