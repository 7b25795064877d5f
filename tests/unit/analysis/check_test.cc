// How often `check` is right about fleets whose truth is known, and whom it blames.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <iostream>

#include "common/base/random.h"
#include "coordinator/client/analysis/contract.h"
#include "coordinator/client/analysis/health_history.h"

namespace trainbench::analysis {
namespace {

using testing::ElementsAre, testing::IsEmpty;
using enum Outcome;

// Runs have 3 % noise, and healthy devices 2 % spread.
class Fleets : public testing::Test {
 protected:
  // A check of a node with four GPUs has so many rates, each a chance to accuse it.
  static constexpr int kTests = 14;

  std::vector<double> Draw(size_t count, double level, double deviation) {
    std::vector<double> values(count);
    for (double& value : values) {
      if (normals_.empty()) {
        normals_.resize(4096);
        random_.FillNormal(normals_, 1, normals_.size() * drawn_++);
      }
      value = level * std::exp(deviation * normals_.back());
      normals_.pop_back();
    }
    return values;
  }

  std::vector<double> Healthy(size_t count) { return Draw(count, 1, 0.02); }

  // Gives each the best of ten earlier checks as its history.
  std::vector<Probe> WithHistory(const std::vector<double>& speeds) {
    std::vector<Probe> probes(speeds.size());
    std::vector<double> bests;
    for (size_t i = 0; i < speeds.size(); ++i)
      probes[i].history = bests.emplace_back(std::ranges::max(Draw(10, speeds[i], 0.021)));
    const double usual = UsualOf(bests);
    for (Probe& probe : probes) probe.kind_history = usual;
    return probes;
  }

  // Runs one test as the command does. A probe with nothing to compare with has no outcome.
  std::vector<std::optional<Outcome>> Check(const std::vector<double>& speeds,
                                            std::vector<Probe> probes = {}) {
    probes.resize(speeds.size());
    for (size_t i = 0; i < speeds.size(); ++i) {
      probes[i].first = Draw(2, speeds[i], 0.03);
      if (probes[i].node.empty()) probes[i].node = std::to_string(i);
    }
    std::vector<Ruling> rulings = Judge(probes, {});
    for (uint32_t done = 0; done < kMostFurtherRuns; done += NextBatch(done)) {
      const std::set<size_t> open = Undecided(rulings);
      if (open.empty()) break;
      for (const size_t i : open)
        std::ranges::copy(Draw(NextBatch(done), speeds[i], 0.03),
                          std::back_inserter(probes[i].further));
      rulings = Judge(probes, {});
    }
    std::vector<std::optional<Outcome>> outcomes(rulings.size());
    for (size_t i = 0; i < rulings.size(); ++i) {
      if (const Trial* trial = rulings[i].Decisive()) outcomes[i] = trial->outcome;
    }
    return outcomes;
  }

 private:
  Random random_{11, Stream::kSyntheticData};
  std::vector<float> normals_;
  uint64_t drawn_ = 0;
};

class FleetsOf : public Fleets, public testing::WithParamInterface<size_t> {
 protected:
  static int Trials() { return GetParam() > 2 ? 110 : 1000; }
};

TEST_P(FleetsOf, HealthyOnesPassWithAndWithoutHistory) {
  const size_t nodes = GetParam();
  // The largest fleet takes as many links as 64 nodes have. Another test has all of its pairs.
  const size_t links = std::min<size_t>(nodes * (nodes - 1) / 2, 2016);
  for (const bool has_history : {false, true}) {
    int passed = 0, accused = 0;
    for (int trial = 0; trial < Trials(); ++trial) {
      std::set<std::optional<Outcome>> seen;
      for (int test = 0; test <= kTests; ++test) {
        const std::vector<double> speeds = Healthy(test < kTests ? nodes : links);
        for (const auto outcome :
             Check(speeds, has_history ? WithHistory(speeds) : std::vector<Probe>())) {
          if (outcome || speeds.size() > 1) seen.insert(outcome);
        }
      }
      passed += seen == std::set<std::optional<Outcome>>{kPass};
      accused += seen.contains(kFail);
    }
    std::cout << passed << " of " << Trials() << " passed, and " << accused << " were accused\n";
    EXPECT_GE(passed, 0.95 * Trials());
    EXPECT_LT(accused, 0.01 * Trials());
  }
}

TEST_P(FleetsOf, ASlowNodeIsFoundAndNeverPasses) {
  int found = 0;
  for (int trial = 0; trial < Trials(); ++trial) {
    std::vector<double> speeds = Healthy(GetParam());
    speeds[1] *= 0.75;
    const auto outcomes = Check(speeds);
    found += outcomes[1] == kFail && std::ranges::count(outcomes, kFail) == 1;
    EXPECT_NE(outcomes[1].value_or(kPass), kPass);
  }
  std::cout << found << " of " << Trials() << " were found\n";
  EXPECT_GE(found, 0.99 * Trials());
}

TEST_P(FleetsOf, AFleetBelowItsHistoryIsFoundWithItsNewNode) {
  int found = 0;
  for (int trial = 0; trial < Trials(); ++trial) {
    std::vector<double> speeds = Healthy(GetParam());
    std::vector<Probe> probes = WithHistory(speeds);
    probes[0].history.reset();
    for (double& speed : speeds) speed *= 0.75;
    const auto outcomes = Check(speeds, probes);
    found += std::ranges::count(outcomes, kFail) == std::ssize(outcomes);
    EXPECT_EQ(std::ranges::count(outcomes, kPass), 0);
  }
  std::cout << found << " of " << Trials() << " were found\n";
  EXPECT_GE(found, 0.99 * Trials());
}

INSTANTIATE_TEST_SUITE_P(Nodes, FleetsOf, testing::Values(2, 64, 1000));

TEST_F(Fleets, OneSlowLinkAmong64NodesIsFound) {
  int found = 0;
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<double> speeds = Healthy(64 * 63 / 2);
    speeds[trial] *= 0.75;
    const auto outcomes = Check(speeds);
    found += outcomes[trial] == kFail && std::ranges::count(outcomes, kFail) == 1;
    EXPECT_NE(outcomes[trial], kPass);
  }
  EXPECT_GE(found, 198);
}

TEST_F(Fleets, AllLinksOfAThousandHealthyNodesPass) {
  const auto outcomes = Check(Healthy(1000 * 999 / 2));
  EXPECT_EQ(std::ranges::count(outcomes, kPass), std::ssize(outcomes));
}

TEST_F(Fleets, ASlowHalfSetsNoStandard) {
  const auto outcomes = Check({1, 1, 1, 0.75, 0.75, 0.75});
  EXPECT_THAT(outcomes, ElementsAre(kPass, kPass, kPass, kFail, kFail, kFail));
}

TEST_F(Fleets, APeerThatIsSlowOrWasConvictedProvesNothing) {
  EXPECT_THAT(Check({1, 0.5}), ElementsAre(std::nullopt, kFail));
  EXPECT_THAT(Check({0.5, 0.5}, {{}, {.is_convicted = true, .owed = 1}}),
              ElementsAre(std::nullopt, kFail));
}

TEST_F(Fleets, ANodesOwnGpusCanOnlyConvictEachOther) {
  const Probe gpu{.node = "a"};
  EXPECT_THAT(Check({1, 1, 0.5}, {gpu, gpu, gpu}), ElementsAre(std::nullopt, std::nullopt, kFail));
}

TEST_F(Fleets, AFloorIsHard) {
  EXPECT_THAT(Check({0.96}, {{.floor = 1}}), ElementsAre(kFail));
  EXPECT_THAT(Check({1.04}, {{.floor = 1}}), ElementsAre(kPass));
  int open = 0;
  for (int trial = 0; trial < 200; ++trial) open += Check({1}, {{.floor = 1}})[0] == kOpen;
  EXPECT_GT(open, 150);
}

TEST_F(Fleets, OnlyARealDeclineIsNamed) {
  Verdicts stored;
  for (int night = 0; night < 30; ++night) {
    const std::string id = Concat(100 + night);
    for (int node = 0; node < 200; ++node) {
      const double rate = Draw(1, node == 7 ? 1 - 0.004 * night : 1, 0.021)[0];
      stored.nodes.push_back({.node = Concat('n', node), .campaign_id = id, .checked_at = id});
      stored.tests.push_back(
          {.node = Concat('n', node), .value = rate, .value_low = rate, .campaign_id = id});
    }
  }
  Words declining;
  for (const NodeHistory& node : HistoriesOf(stored)) {
    if (!node.declines.empty()) declining.push_back(*node.latest.node);
  }
  EXPECT_THAT(declining, ElementsAre("n7"));
}

TEST(PairRounds, HaveEachPairOnceAndNoNodeTwiceInARound) {
  EXPECT_THAT(PairRounds(1), IsEmpty());
  for (const size_t nodes : {2, 3, 4, 5, 63, 64, 201}) {
    const std::vector<Pairs> rounds = PairRounds(nodes);
    EXPECT_LE(rounds.size(), nodes);
    std::set<std::pair<size_t, size_t>> pairs;
    for (const Pairs& round : rounds) {
      std::set<size_t> busy;
      for (const auto& [a, b] : round) {
        ASSERT_TRUE(std::max(a, b) < nodes && busy.insert(a).second && busy.insert(b).second);
        ASSERT_TRUE(pairs.emplace(std::min(a, b), std::max(a, b)).second);
      }
    }
    EXPECT_EQ(pairs.size(), nodes * (nodes - 1) / 2);
  }
}

TEST(Blame, FallsOnTheNodesThatExplainTheFaults) {
  const auto blamed = [](const Words& faulty, std::set<std::string> bad = {}) {
    Blame(faulty, bad);
    return Join(bad, " ");
  };
  EXPECT_EQ(blamed({"a+c", "b+c"}), "c");
  EXPECT_EQ(blamed({"a+b"}), "a b");
  EXPECT_EQ(blamed({"a+b"}, {"b"}), "b");
  EXPECT_EQ(blamed({"a+b", "a+c", "a+d", "b+c", "b+d"}), "a b");
  EXPECT_EQ(blamed({"a+b", "a+c", "a+d", "e+f"}), "a e f");
  EXPECT_THAT(GroupsOf({"c", "a", "b"}, 2), ElementsAre("a+b", "b+c"));
}

TEST(VersionFits, TakesWholeComponentsOrALeastVersion) {
  EXPECT_TRUE(VersionFits("5.14.0-427.el9", "5.14"));
  EXPECT_FALSE(VersionFits("5.14.0", "5.1"));
  EXPECT_TRUE(VersionFits("550.127.05", ">= 550.54.15"));
  EXPECT_FALSE(VersionFits("535.216", ">=550"));
  EXPECT_FALSE(VersionFits("96.00 and 95.02", "96"));
}

}  // namespace
}  // namespace trainbench::analysis
