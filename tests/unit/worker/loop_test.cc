#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "agent/worker/timing/loops.h"

namespace trainbench::worker {
namespace {

using nlohmann::json;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

// Like a GPU, it takes no time to queue a step: the clock moves only when someone waits.
struct FakeEngine : Engine {
  double now = 0;
  double queued_s = 0;
  std::function<double(int64_t)> cost_s = [](int64_t /*steps ever*/) { return 0.01; };
  double exchange_s = 0;
  double input_s = 0;  // How long each batch is late.
  int64_t first_nan = -1;
  std::vector<double> accuracies = {0.5};
  Exchange exchange = Exchange::kOff;
  int64_t step = 0, steps_ever = 0, waits = 0, tests = 0;
  Tally tally;

  std::vector<std::string> Describe(Started& /*started*/) const override { return {}; }
  void Prepare(Exchange wanted) override { exchange = wanted; }
  void Reset() override { step = 0, tally = {}, now += 5; }
  void Step() override {
    queued_s += cost_s(steps_ever++) + (exchange == Exchange::kOn ? exchange_s : 0);
    const bool finite = first_nan < 0 || step < first_nan;
    tally = {tally.loss + (finite ? step : NAN), tally.correct + 0.25, tally.targets + 1,
             tally.finite_steps + finite};
    ++step;
  }
  void Wait() override { ++waits, now += std::exchange(queued_s, 0); }
  bool StreamsInput() const override { return input_s > 0; }
  bool InputReady() override { return false; }
  void AwaitInput() override { now += input_s; }
  Tally TakeTally() override { return now += 1, std::exchange(tally, {}); }
  Tally Evaluate() override { return now += 7, Tally{20, 10 * accuracies.at(tests++), 10}; }
  WeightsDigest Digest() override { return {}; }
};

// This rank, and if there is a `peer` a second one whose values are a function of this one's.
struct FakeGroup : SoloGroup {
  std::function<std::vector<double>(std::vector<double>)> peer;

  std::vector<std::vector<double>> Gather(const std::vector<double>& values) override {
    if (!peer) return {values};
    return {values, peer(values)};
  }
};

class LoopTest : public ::testing::Test {
 protected:
  Finished Measure(Length length) {
    plan.length = length;
    return MeasureModel(bench, engine, plan, {});
  }

  std::vector<json> All(const char* kind) const {
    std::vector<json> found;
    for (const json& event : sent) {
      if (event.contains(kind)) found.push_back(event[kind]);
    }
    return found;
  }

  json MetricNamed(const std::string& name) const {
    for (const json& metric : All("metric")) {
      if (metric["name"] == name) return metric;
    }
    return {};
  }

  double Value(const std::string& name) const { return MetricNamed(name).at("value"); }

  Failure FailureOf(const std::function<void()>& action) {
    try {
      action();
    } catch (const Failure& failure) {
      return failure;
    }
    return {Reason::kWorkerError, "nothing failed", ""};
  }

  FakeEngine engine;
  FakeGroup group;
  std::vector<json> sent;
  Events events{[this](const std::string& line) { sent.push_back(json::parse(line)); }};
  Bench bench{[this] { return engine.now; }, group, events};
  ModelPlan plan{.schedule = {1000, 64, 0, 1, 1}};  // 15 full batches and one of 40.
};

TEST_F(LoopTest, MeasuresExactlyTheStepsFromTheSeedAndNothingAroundThem) {
  engine.cost_s = [](int64_t ever) { return ever == 0 ? 9 : ever < 5 ? 0.1 / ever : 0.01; };
  const Finished finished = Measure({.steps = 50});
  EXPECT_EQ(engine.step, 50);
  EXPECT_EQ(finished.steps, 50);
  EXPECT_EQ(finished.samples, 3 * 1000 + 2 * 64);
  EXPECT_NEAR(finished.train_s, 0.5, 1e-9);
  EXPECT_GT(finished.warmup_s, 9);
  EXPECT_NEAR(*finished.test_s, 7, 1e-9);
  EXPECT_DOUBLE_EQ(*finished.train.loss, 24.5);
  EXPECT_DOUBLE_EQ(*finished.train.accuracy, 0.25);
  EXPECT_DOUBLE_EQ(*finished.test.loss, 2);
  EXPECT_THAT(All("phase"), ElementsAre("warmup", "measure", "test", "report"));
  EXPECT_EQ(All("started").at(0)["planned_steps"], 50);
}

TEST_F(LoopTest, WaitsOnlyBetweenWindowsOfAFifthOfASecond) {
  engine.cost_s = [](int64_t) { return 1e-4; };
  const Finished finished = Measure({.seconds = 3});
  EXPECT_GE(finished.train_s, 3);
  EXPECT_LT(finished.train_s, 3.001);
  EXPECT_LT(engine.waits, 30);
  const std::vector<json> windows = All("window");
  for (size_t i = 0; i < 15; ++i) EXPECT_EQ(windows.at(i)["steps"], 2000);
}

TEST_F(LoopTest, TheDefaultLengthOfSteadyStepsIsLittleOverFiveSeconds) {
  const Finished finished = Measure({.seconds = 3, .adapts = true});
  EXPECT_NEAR(finished.train_s, 5.1, 0.11);
  EXPECT_LT(finished.warmup_s, 5 + 0.2);  // Restoring takes 5.
  EXPECT_THAT(All("phase"), ElementsAre("warmup", "measure", "test", "report"));
}

TEST_F(LoopTest, WarmUpOutlastsFiveSlowStepsThatAreAlike) {
  engine.cost_s = [](int64_t ever) { return ever < 5 ? 3 : 0.2; };
  EXPECT_NEAR(Measure({.steps = 2}).train_s, 0.4, 1e-9);
}

TEST_F(LoopTest, AFlatSlowStartIsDiscardedAndTrainingGoesOn) {
  engine.cost_s = [](int64_t ever) { return ever < 200 ? 0.02 : 0.01; };
  const Finished finished = Measure({.seconds = 3, .adapts = true});
  EXPECT_NEAR(finished.train_s / finished.steps, 0.01, 1e-9);
  EXPECT_EQ(finished.samples,
            plan.schedule.SamplesIn(engine.step - finished.steps, finished.steps));
  EXPECT_NEAR(finished.warmup_s + finished.train_s + All("window").back()["index"].get<int>() + 1,
              engine.now - 7, 1e-6);  // A tally takes 1, and the test 7.
  EXPECT_THAT(All("phase"),
              ElementsAre("warmup", "measure", "warmup", "measure", "test", "report"));
  EXPECT_EQ(All("started").size(), 1);
  EXPECT_EQ(finished.outcome, std::nullopt);
}

TEST_F(LoopTest, StepsThatAreTakenAgainStartFromTheSeed) {
  engine.cost_s = [](int64_t ever) { return ever == 40 ? 6 : 0.01; };
  const Finished finished = Measure({.steps = 50});
  EXPECT_EQ(engine.step, 50);
  EXPECT_EQ(finished.steps, 50);
  EXPECT_NEAR(finished.train_s, 0.5, 1e-9);
  EXPECT_DOUBLE_EQ(*finished.train.loss, 24.5);
}

TEST_F(LoopTest, ARateThatKeepsFallingIsUnsteadyAtTheBound) {
  double busy_s = 0;
  engine.cost_s = [&](int64_t ever) {
    busy_s += 0.01 + 2e-6 * ever;
    return 0.01 + 2e-6 * ever;
  };
  const Finished finished = Measure({.seconds = 3, .adapts = true});
  EXPECT_EQ(finished.outcome, Reason::kUnsteady);
  EXPECT_THAT(finished.outcome_detail.value_or(""), HasSubstr("kept falling"));
  EXPECT_NEAR(busy_s, 40.5, 0.5);
}

TEST_F(LoopTest, AFewQuickStepsDoNotPlanAnEndlessBlock) {
  engine.cost_s = [](int64_t ever) { return ever < 4 ? 1e-6 : 0.01; };
  EXPECT_LT(Measure({.steps = 1}).warmup_s, 5 + 1);  // Restoring takes 5.
}

TEST_F(LoopTest, AWindowIsAtMostEightTimesAsLongAsTheOneBefore) {
  engine.cost_s = [&](int64_t) { return All("started").empty() ? 0.01 : 1e-4; };
  Measure({.steps = 300});
  EXPECT_EQ(All("window").at(0)["steps"], 20);
  EXPECT_EQ(All("window").at(1)["steps"], 160);
}

TEST_F(LoopTest, ASlowModelWarmsUpWithFiveSteps) {
  engine.cost_s = [](int64_t) { return 30; };
  EXPECT_EQ(Measure({.seconds = 3}).steps, 1);
  EXPECT_EQ(engine.steps_ever, 6);
  EXPECT_TRUE(All("warning").empty());
}

TEST_F(LoopTest, ReportsEachEpochAndTestsAfterTheLast) {
  const Finished finished = Measure({.epochs = 2});
  EXPECT_EQ(finished.samples, 2000);
  const std::vector<json> epochs = All("epoch");
  ASSERT_EQ(epochs.size(), 2);
  EXPECT_EQ(epochs[0]["train_loss"], 7.5);
  EXPECT_EQ(epochs[1]["train_loss"], 23.5);
  EXPECT_NEAR(epochs[1]["elapsed_s"], 0.32, 1e-9);
  EXPECT_FALSE(epochs[0].contains("test_accuracy"));
  EXPECT_EQ(epochs[1]["test_accuracy"], 0.5);
}

TEST_F(LoopTest, TimeToAccuracyLeavesOutTheTests) {
  engine.accuracies = {0.5, 0.9};
  EXPECT_EQ(Measure({.epochs = 5, .until_accuracy = 0.9}).outcome, std::nullopt);
  EXPECT_NEAR(Value("time_to_accuracy"), 0.32, 1e-9);
  EXPECT_THAT(All("phase"), ElementsAre("warmup", "measure", "test", "measure", "test", "report"));
}

TEST_F(LoopTest, AnAccuracyNotReachedHasNoTime) {
  engine.accuracies = {0.7, 0.6};
  EXPECT_EQ(Measure({.epochs = 2, .until_accuracy = 0.9}).outcome, Reason::kAccuracyNotReached);
  const json metric = MetricNamed("time_to_accuracy");
  EXPECT_FALSE(metric.contains("value"));
  EXPECT_THAT(metric["missing_reason"].get<std::string>(), HasSubstr("was 0.7"));
}

TEST_F(LoopTest, InputWaitIsOnlyTheTimeThatTheDeviceIdles) {
  engine.input_s = 0.03;
  EXPECT_NEAR(Measure({.steps = 4}).train_s, 0.16, 1e-9);
  EXPECT_NEAR(All("window").at(0)["input_wait_s"], 0.12, 1e-9);
}

TEST_F(LoopTest, LatencyIsOfSingleStepsOutsideTheMeasuredPart) {
  plan = {.schedule = {64, 64, 0, 1, 1}, .trains = false, .has_test = false};
  engine.cost_s = [](int64_t ever) { return ever % 20 == 0 ? 0.05 : 0.01; };
  EXPECT_EQ(Measure({.steps = 3}).steps, 3);
  EXPECT_NEAR(Value("latency_p50"), 0.01, 1e-9);
  EXPECT_NEAR(Value("latency_p99"), 0.05, 1e-9);
}

TEST_F(LoopTest, TooFewStepsGiveNoTailLatency) {
  plan.trains = plan.has_test = false;
  engine.cost_s = [](int64_t) { return 1; };
  Measure({.steps = 1});
  EXPECT_NEAR(Value("latency_p50"), 1, 1e-9);
  EXPECT_FALSE(MetricNamed("latency_p99").contains("value"));
}

TEST_F(LoopTest, TheSlowestRankSetsWindowsAndEndAndIsNotCommunication) {
  plan.exchanges = true;
  engine.exchange_s = 0.015;
  group.peer = [](std::vector<double> values) { return values[0] *= 2, values; };
  EXPECT_NEAR(Measure({.seconds = 1}).steps, 20, 1);
  EXPECT_EQ(All("window").at(0)["steps"], 4);
  EXPECT_NEAR(Value("compute_step_s"), 0.01, 1e-9);
  EXPECT_NEAR(Value("exposed_communication"), 0.6, 1e-9);
  EXPECT_EQ(engine.exchange, Exchange::kOn);
}

TEST_F(LoopTest, DivergenceEndsItsWindowAndNamesTheRankThatHadItFirst) {
  engine.first_nan = 25;
  group.peer = [](std::vector<double> values) { return values.back() -= 1, values; };
  const Failure failure = FailureOf([&] { Measure({.steps = 100}); });
  EXPECT_EQ(failure.reason, Reason::kDiverged);
  EXPECT_THAT(failure.what(), AllOf(HasSubstr("steps 21 to 40"), HasSubstr("first on rank 1;")));
  EXPECT_TRUE(failure.echo);
  EXPECT_EQ(All("window").size(), 1);
}

struct FakeCollective : Collective {
  FakeCollective(double& clock, int64_t size) : now(clock), elements(size) {}
  bool Check() override { return elements != 12; }
  void Step() override { ++queued; }
  void Wait() override { now += 1e-6 * elements * std::exchange(queued, 0); }

  double& now;
  int64_t elements, queued = 0;
};

TEST_F(LoopTest, CollectivesHaveTheBandwidthsOfNcclTests) {
  const CollectiveMaker make = [&](int64_t elements) {
    return std::make_unique<FakeCollective>(engine.now, elements);
  };
  for (const auto& [operation, factor] :
       {std::pair{"allreduce", 1.5}, {"allgather", 0.75}, {"alltoall", 0.75}, {"sendrecv", 1.0}}) {
    sent.clear();
    // 4,100 bytes round down to 1,024 floats for four ranks.
    EXPECT_EQ(MeasureCollective(bench, make, {operation, {16, 4100}}, {.steps = 7}, 4, {}).steps,
              14);
    EXPECT_EQ(std::ranges::count(All("phase"), json("warmup")),
              1);  // A second would discard the first size.
    EXPECT_NEAR(Value("latency/4100"), 1024e-6, 1e-9);
    EXPECT_NEAR(Value("algbw/4100"), 4e6, 1);
    EXPECT_NEAR(Value("busbw/4100"), 4e6 * factor, 1);
  }
  const auto wrong = [&] {
    MeasureCollective(bench, make, {"allreduce", {48}}, {.steps = 1}, 4, {});
  };
  EXPECT_EQ(FailureOf(wrong).reason, Reason::kWrongResult);
}

}  // namespace
}  // namespace trainbench::worker
