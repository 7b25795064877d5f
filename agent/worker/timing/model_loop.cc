#include <algorithm>
#include <cmath>
#include <limits>

#include "agent/worker/timing/anatomy.h"
#include "agent/worker/timing/loops.h"
#include "common/base/text.h"

namespace trainbench::worker {
namespace {

constexpr int64_t kNoLimit = std::numeric_limits<int64_t>::max();
constexpr double kCommunicationSeconds = 0.5;
// Latency takes at least this many steps, so that a 99th percentile exists, unless time runs out.
constexpr size_t kLatencySteps = 100;
constexpr double kLatencySeconds = 0.5, kLatencyBoundSeconds = 10;

// What all ranks did in one stretch of steps.
struct Round {
  double slowest_s = 0;
  Tally sum;
  std::vector<Tally> by_rank;
};

Round GatherRound(Group& group, double seconds, const Tally& own) {
  Round round;
  for (const auto& rank :
       group.Gather({seconds, own.loss, own.correct, own.targets, own.finite_steps})) {
    round.slowest_s = std::max(round.slowest_s, rank[0]);
    round.by_rank.push_back({rank[1], rank[2], rank[3], rank[4]});
    round.sum.Add(round.by_rank.back());
  }
  return round;
}

// Gradients spread a NaN to every rank within a step, so the origin is the rank that had it first.
Failure Divergence(const Round& round, int own_rank, int64_t first_step, int64_t steps) {
  const auto finite_steps = [](const Tally& tally) {
    return std::isfinite(tally.loss) ? std::numeric_limits<double>::max() : tally.finite_steps;
  };
  const double earliest = finite_steps(std::ranges::min(round.by_rank, {}, finite_steps));
  std::vector<int> origins;
  for (int rank = 0; rank < std::ssize(round.by_rank); ++rank) {
    if (finite_steps(round.by_rank[rank]) == earliest) origins.push_back(rank);
  }
  std::string cause =
      Concat("the loss stopped being finite in steps ", first_step + 1, " to ", first_step + steps);
  if (round.by_rank.size() > 1) {
    cause += Concat(", first on ", origins.size() > 1 ? "ranks " : "rank ", Join(origins, ", "));
  }
  return {Reason::kDiverged, cause, "lower the learning rate, or use a wider --precision",
          std::ranges::find(origins, own_rank) == origins.end()};
}

class ModelLoop {
 public:
  ModelLoop(const Bench& bench, Engine& engine, const ModelPlan& plan)
      : bench_(bench), events_(bench.events), engine_(engine), plan_(plan) {}

  Finished Run(Started started) {
    events_.Phase("warmup");
    warm_up_since_ = bench_.now();
    const bool waits = MeasurePhases(bench_, engine_, plan_.schedule);
    if (plan_.exchanges) {
      MeasureCommunication();
    } else {
      WarmUpSteps(Exchange::kOff);
    }
    if (plan_.queues) MeasureQueueing(bench_, engine_, waits);
    Restore();
    result_.warmup_s = bench_.now() - warm_up_since_;

    const Length& length = plan_.length;
    started.planned_steps = length.steps;
    if (length.epochs > 0 && length.until_accuracy == 0) {
      started.planned_steps = length.epochs * plan_.schedule.StepsPerEpoch();
    }
    events_.Send(started);
    if (length.epochs > 0) {
      MeasureEpochs();
    } else {
      MeasureStepsOrSeconds();
    }
    if (!plan_.trains) MeasureLatency();
    events_.Phase("report");
    return result_;
  }

 private:
  double TimeSteps(int64_t steps) {
    const bool streams = engine_.StreamsInput();
    input_wait_s_ = 0;
    const double start = bench_.now();
    for (int64_t i = 0; i < steps; ++i) {
      if (streams && !engine_.InputReady()) {
        engine_.Wait();  // Only the time in which the device idles is lost to the input.
        const double idle_since = bench_.now();
        engine_.AwaitInput();
        input_wait_s_ += bench_.now() - idle_since;
      }
      engine_.Step();
    }
    engine_.Wait();
    const double seconds = bench_.now() - start;
    NoteProgress();
    return seconds;
  }

  void WarmUpSteps(Exchange exchange) {
    engine_.Prepare(exchange);
    const Pace pace = RunWarmUp(bench_.group, [&](int64_t steps) { return TimeSteps(steps); });
    step_s_ = pace.step_s;
    window_steps_ = pace.steps;
  }

  void Restore() {
    engine_.Reset();
    engine_.Wait();
  }

  // Keeps a rank that arrives early from timing its wait for the others.
  void StartTogether() { bench_.group.Gather({0}); }

  // Times the same steps without and with the exchange. Waiting for a slower rank's computation
  // does not count as communication.
  void MeasureCommunication() {
    WarmUpSteps(Exchange::kOff);
    const auto time_a_step = [&] {
      const int64_t steps = StepsFor(kCommunicationSeconds, step_s_);
      Restore();
      StartTogether();
      return TimeSteps(steps) / steps;
    };
    const double own_compute_s = time_a_step();
    const double compute_s = bench_.group.Largest(own_compute_s);
    WarmUpSteps(Exchange::kOn);
    const double whole_s = bench_.group.Largest(time_a_step());
    events_.Send(Metric{"compute_step_s", own_compute_s, "s"});
    events_.Send(
        Metric{"exposed_communication", std::max(0.0, 1 - compute_s / whole_s), "fraction"});
  }

  // Runs one window, of about `seconds` and at most `limit` steps.
  Round MeasureWindow(double seconds, int64_t limit) {
    window_steps_ = std::min(StepsFor(seconds, step_s_), kMostGrowth * window_steps_);
    const int64_t steps = std::min(window_steps_, limit);
    Window window{.index = windows_++,
                  .steps = steps,
                  .samples = plan_.schedule.SamplesIn(skipped_steps_ + result_.steps, steps),
                  .seconds = TimeSteps(steps)};
    if (engine_.StreamsInput()) window.input_wait_s = input_wait_s_;
    const Round round = GatherRound(bench_.group, window.seconds, engine_.TakeTally());
    if (!std::isfinite(round.sum.loss)) throw Divergence(round, bench_.rank, result_.steps, steps);
    window.loss = ScoreOf(round.sum).loss;
    events_.Send(window);
    result_.steps += steps;
    result_.samples += window.samples;
    result_.train_s += window.seconds;
    elapsed_s_ += round.slowest_s;
    // A few steps at the end of an epoch say little about the next window.
    if (steps < limit || round.slowest_s > seconds / 2) step_s_ = round.slowest_s / steps;
    return round;
  }

  void BeginMeasuring() {
    StartTogether();
    events_.Phase("measure");
  }

  // Counts all steps so far as warm-up.
  void MeasureAgain() {
    events_.Phase("warmup");
    if (plan_.length.steps > 0) {
      Restore();  // They are exactly so many from the seed.
    } else {
      skipped_steps_ += result_.steps;
    }
    result_ = {.warmup_s = bench_.now() - warm_up_since_};
    windows_ = 0;
    elapsed_s_ = 0;
    BeginMeasuring();
  }

  void MeasureStepsOrSeconds() {
    const Length& length = plan_.length;
    Judge judge(length.adapts, step_s_);
    BeginMeasuring();
    Tally sum;
    Verdict verdict = Verdict::kMore;
    while (verdict == Verdict::kMore || verdict == Verdict::kRetake) {
      double seconds = kWindowSeconds;
      if (length.seconds > 0 && !length.adapts) {  // The last window rounds up to a step.
        seconds = std::min(seconds, length.seconds - elapsed_s_ + step_s_ / 2);
      }
      const int64_t before = result_.steps;
      const Round round =
          MeasureWindow(seconds, length.steps > 0 ? length.steps - before : kNoLimit);
      sum.Add(round.sum);
      verdict = judge.Add({result_.steps - before, round.slowest_s},
                          result_.steps >= length.steps && elapsed_s_ >= length.seconds);
      if (verdict != Verdict::kRetake) continue;
      judge.Retake();
      sum = {};
      MeasureAgain();
    }
    if (verdict == Verdict::kUnsteady) {
      result_.outcome = Reason::kUnsteady;
      result_.outcome_detail = judge.Complaint();
    }
    result_.train = ScoreOf(sum);
    if (plan_.has_test) Test();
  }

  void MeasureEpochs() {
    const Length& length = plan_.length;
    const bool seeking = length.until_accuracy > 0;
    const int64_t interval = seeking && plan_.test_interval > 0 ? plan_.test_interval : kNoLimit;
    double best = 0;
    const auto reached = [&] { return seeking && best >= length.until_accuracy; };
    for (int64_t epoch = 1; epoch <= length.epochs; ++epoch) {
      const int64_t end = epoch * plan_.schedule.StepsPerEpoch();
      Tally sum;
      while (result_.steps < end && !reached()) {
        if (epoch == 1 || seeking) BeginMeasuring();
        const int64_t stop = result_.steps + std::min(interval, end - result_.steps);
        while (result_.steps < stop) {
          sum.Add(MeasureWindow(kWindowSeconds, stop - result_.steps).sum);
        }
        if (plan_.has_test && (seeking || epoch == length.epochs)) Test();
        best = std::max(best, result_.test.accuracy.value_or(0));
      }
      result_.train = ScoreOf(sum);
      if (bench_.rank == 0) events_.Send(Epoch{epoch, elapsed_s_, result_.train, result_.test});
      if (reached()) return events_.Send(Metric{"time_to_accuracy", elapsed_s_, "s"});
    }
    if (!seeking) return;
    events_.Send(Metric{"best_test_accuracy", best, "fraction"});
    const std::string shortfall =
        Concat("the best test accuracy in ", Counted(length.epochs, "epoch"), " was ", best,
               ", short of ", length.until_accuracy);
    result_.outcome = Reason::kAccuracyNotReached;
    result_.outcome_detail = shortfall + "; allow more --epochs, or lower --until-accuracy";
    events_.Send(Metric{"time_to_accuracy", std::nullopt, "s", shortfall});
  }

  void Test() {
    events_.Phase("test");
    const double start = bench_.now();
    const Tally tally = engine_.Evaluate();
    const Round round = GatherRound(bench_.group, bench_.now() - start, tally);
    if (!std::isfinite(round.sum.loss)) {
      throw Failure(Reason::kDiverged,
                    Concat("the test loss is not finite after ", result_.steps, " steps"),
                    "lower the learning rate, or use a wider --precision");
    }
    result_.test = ScoreOf(round.sum);
    result_.test_s = round.slowest_s;
  }

  // Waiting after every step lowers throughput, so latency has steps of its own.
  void MeasureLatency() {
    events_.Phase("test");
    std::vector<double> latencies;
    const double start = bench_.now();
    for (int64_t step = skipped_steps_ + result_.steps;; ++step) {
      const double seconds = TimeSteps(1);
      if (plan_.schedule.IsFull(step)) latencies.push_back(seconds);
      const bool enough = latencies.size() >= kLatencySteps;
      const double bound_s = enough ? kLatencySeconds : kLatencyBoundSeconds;
      if (!latencies.empty() && bench_.now() - start >= bound_s) break;
    }
    events_.Send(Metric{"latency_p50", Percentile(latencies, 50), "s"});
    Metric tail{.name = "latency_p99", .unit = "s"};
    if (latencies.size() >= kLatencySteps) {
      tail.value = Percentile(latencies, 99);
    } else {
      tail.missing_reason =
          Concat("it takes ", kLatencySteps, " batches, and only ", latencies.size(), " ran in ",
                 kLatencyBoundSeconds, " s; use a smaller --batch");
    }
    events_.Send(std::move(tail));
  }

  Score ScoreOf(const Tally& tally) const {
    if (tally.targets == 0) return {};
    Score score{tally.loss / tally.targets};
    if (plan_.has_accuracy) score.accuracy = tally.correct / tally.targets;
    return score;
  }

  const Bench& bench_;
  Events& events_;
  Engine& engine_;
  const ModelPlan& plan_;
  Finished result_;
  double warm_up_since_ = 0;
  int64_t skipped_steps_ = 0;  // The engine had done so many when the measured part began.
  int64_t windows_ = 0;
  int64_t window_steps_ = 1;
  // These two are the slowest rank's, so that all ranks decide alike.
  double step_s_ = 0;
  double elapsed_s_ = 0;
  double input_wait_s_ = 0;  // It covers the latest TimeSteps().
};

}  // namespace

Finished MeasureModel(const Bench& bench, Engine& engine, const ModelPlan& plan, Started started) {
  return ModelLoop(bench, engine, plan).Run(std::move(started));
}

}  // namespace trainbench::worker
