// How often the statistics are right, on seeded noise whose truth is known.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <iostream>

#include "common/base/random.h"
#include "coordinator/statistics/rounds.h"

namespace trainbench::analysis {
namespace {

class Simulation : public testing::Test {
 protected:
  // A factor around 1 whose logarithm has this deviation.
  double Noise(double deviation) {
    float normal = 0;
    random_.FillNormal({&normal, 1}, 1, drawn_++);
    return std::exp(deviation * normal);
  }

  std::vector<double> Runs(int count, double level, double deviation) {
    std::vector<double> runs(count);
    for (double& run : runs) run = level * Noise(deviation);
    return runs;
  }

  // A case and its baseline in ABBA rounds, until --repeat auto stops.
  Estimate AutoRepeat(double gap, double noise, double drift_per_run) {
    std::vector<RoundRates> rivals(2);
    double machine = 1;
    for (rounds_ = 0; rounds_ < kMostRounds && !AreEnough(rivals); ++rounds_) {
      for (const uint32_t turn : {0, 1}) {
        const uint32_t who = (turn + rounds_) % 2;
        machine *= 1 - drift_per_run;
        rivals[who][rounds_] = machine * (who == 1 ? gap : 1) * Noise(noise);
      }
    }
    return *PairedRatio(rivals[1], rivals[0]);
  }

  static double Share(const std::string& what, int trials, const std::function<bool()>& trial) {
    int count = 0;
    for (int i = 0; i < trials; ++i) count += trial();
    std::cout << what << ": " << 100.0 * count / trials << " %\n";
    return static_cast<double>(count) / trials;
  }

  uint32_t rounds_ = 0;

 private:
  Random random_{7, Stream::kSyntheticData};
  uint64_t drawn_ = 0;
};

bool Holds(const Estimate& estimate, double truth) {
  return estimate.interval->low <= truth && truth <= estimate.interval->high;
}

TEST_F(Simulation, IntervalsCoverTheTruth) {
  const auto sample = [&](int runs, double level, double noise) {
    return SummariseLogs(Runs(runs, level, noise));
  };
  const std::pair<const char*, std::function<bool()>> cases[] = {
      {"level of 3 runs", [&] { return Holds(Level(sample(3, 500, 0.08)), 500); }},
      {"Welch, 3 and 3", [&] { return Holds(Ratio(sample(3, 2, 0.08), sample(3, 1, 0.08)), 2); }},
      {"Welch, unequal", [&] { return Holds(Ratio(sample(5, 2, 0.1), sample(12, 1, 0.02)), 2); }},
      {"paired", [&] { return Holds(AutoRepeat(1.05, 0.03, 0), 1.05); }},
      {"paired, drifting", [&] { return Holds(AutoRepeat(1.05, 0.03, 0.01), 1.05); }},
      {"pooled over devices", [&] {
         return Holds(PooledRatio({sample(3, 0.9, 0.03), sample(3, 1.8, 0.03)},
                                  {sample(3, 1, 0.03), sample(3, 2, 0.03)}),
                      0.9);
       }}};
  for (const auto& [name, trial] : cases) {
    const double share = Share(name, 3000, trial);
    EXPECT_GE(share, 0.93) << name;
    EXPECT_LE(share, 0.975) << name;
  }
}

TEST_F(Simulation, PairedRoundsSeeThroughDrift) {
  for (const double drift : {0.0, 0.001, 0.01}) {
    EXPECT_LE(Share("called different from itself", 2000,
                    [&] { return !Holds(AutoRepeat(1, 0.03, drift), 1); }),
              0.075);
  }
  EXPECT_GE(
      Share("5 % gap found", 2000, [&] { return AutoRepeat(1.05, 0.03, 0.01).interval->low > 1; }),
      0.9);
}

TEST_F(Simulation, AutoRepeatStopsAfterAnEvenRoundWithinItsBounds) {
  AutoRepeat(1, 0.001, 0);
  EXPECT_EQ(rounds_, 10);
  AutoRepeat(1, 0.2, 0);
  EXPECT_EQ(rounds_, 30);
  for (int trial = 0; trial < 50; ++trial) {
    const Estimate ratio = AutoRepeat(1, 0.03, 0);
    EXPECT_EQ(rounds_ % 2, 0);
    EXPECT_TRUE(rounds_ == 30 || ratio.interval->high <= 1.02 * ratio.value);
  }
}

}  // namespace
}  // namespace trainbench::analysis
