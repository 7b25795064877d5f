#include "coordinator/client/analysis/gate.h"

#include <gmock/gmock.h>

#include <random>

#include "tests/unit/analysis/rows.h"

namespace trainbench::analysis {
namespace {

using ::testing::HasSubstr;

using Speeds = std::map<std::string, double>;

class GateTest : public testing::Test {
 protected:
  // Each node has a case of five runs, with 1 % of noise.
  GateSide Side(const Speeds& speeds) {
    std::vector<Fields> cases, runs;
    for (const auto& [node, speed] : speeds) {
      cases.push_back({{"case_id", node}, {"node", node}});
      for (int i = 0; i < 5; ++i) {
        runs.push_back(cases.back());
        runs.back().insert({{"samples", 1000 * speed * noise_(random_)}, {"train_s", 1.0}});
      }
    }
    return {Rows<CaseRow>(cases), Rows<RunRow>(runs)};
  }

 private:
  std::mt19937 random_{1};  // NOLINT(bugprone-random-generator-seed)
  std::lognormal_distribution<double> noise_{0, 0.01};
};

TEST_F(GateTest, DoesNotPassUnlessEveryDeviceWasMeasuredAgain) {
  const GateSide before = Side({{"a", 1}, {"b", 1}});
  for (const double speed : {0.5, 2.0}) {
    const GateSide elsewhere = Side({{"c", speed}});
    const Gate gate = JudgeUpgrade(before, elsewhere, 0.05);
    EXPECT_EQ(gate.verdict, GateVerdict::kInconclusive);
    EXPECT_THAT(gate.why_inconclusive, HasSubstr("no device in common"));
  }
  const GateSide fewer = Side({{"a", 1}}), more = Side({{"a", 1}, {"b", 1}, {"c", 0.5}});
  const Gate gate = JudgeUpgrade(before, fewer, 0.05);
  EXPECT_EQ(gate.verdict, GateVerdict::kInconclusive);
  EXPECT_THAT(gate.why_inconclusive, HasSubstr("not after: b;"));
  EXPECT_EQ(JudgeUpgrade(before, more, 0.05).verdict, GateVerdict::kPass);
}

TEST_F(GateTest, FindsOneSlowNodeAmongManyAndPassesAnUnchangedFleet) {
  Speeds fleet;
  for (int i = 0; i < 64; ++i) fleet[Concat('n', i)] = 1 + i / 100.0;
  Speeds one_slow = fleet;
  one_slow["n7"] *= 0.85;
  for (int trial = 0; trial < 20; ++trial) {
    const GateSide before = Side(fleet), same = Side(fleet), after = Side(one_slow);
    EXPECT_EQ(JudgeUpgrade(before, same, 0.05).verdict, GateVerdict::kPass);
    const Gate gate = JudgeUpgrade(before, after, 0.05);
    EXPECT_EQ(gate.verdict, GateVerdict::kFail);
    ASSERT_EQ(gate.rows.size(), 2);
    EXPECT_GT(gate.rows[0].ratio.value().value, 0.99);
    EXPECT_EQ(gate.rows[1].device, "n7");
    EXPECT_NEAR(gate.rows[1].ratio.value().value, 0.85, 0.03);
  }
}

}  // namespace
}  // namespace trainbench::analysis
