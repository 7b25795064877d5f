#include "coordinator/client/analysis/checkpoints.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/unit/analysis/rows.h"

namespace trainbench::analysis {
namespace {

// A checkpoint has 8,000 MB.
Checkpoints Measured(const std::vector<Fields>& results) {
  return {.every_s = 600,
          .measured = Rows<store::StorageRow>(
              results, {{"partition", "gpu"}, {"path", "/scratch"}, {"bytes", 1 << 30}}),
          .bytes_of = [](const CaseRow&) { return 8e9; }};
}

CaseRow Job(int nodes, int ranks, const char* partition = "gpu") {
  return OneRow<CaseRow>({{"node_count", nodes},
                          {"ranks", ranks},
                          {"partition", partition},
                          {"in_job", 1},
                          {"hardware", "kind with GPUs"}})[0];
}

double Seconds(const Checkpoints& checkpoints, const CaseRow& row) {
  return Level(checkpoints.SecondsOfOne(row).value()).value;
}

TEST(CheckpointsTest, AJobGetsNoRateOfMoreWritersThanItHas) {
  const Checkpoints it = Measured({{{"ranks", 4}, {"samples_per_s", 1}},
                                   {{"ranks", 4}, {"samples_per_s", 1000}},
                                   {{"node_count", 2}, {"ranks", 8}, {"samples_per_s", 1600}}});
  EXPECT_NEAR(Seconds(it, Job(1, 1)), 32, 1e-9);
  EXPECT_NEAR(Seconds(it, Job(1, 8)), 8, 1e-9);
  EXPECT_NEAR(Seconds(it, Job(2, 8)), 5, 1e-9);
  EXPECT_NEAR(Seconds(it, Job(16, 64)), 5, 1e-9);
}

TEST(CheckpointsTest, OnlyOneFolderOfTheSamePlaceCounts) {
  Checkpoints it = Measured({{{"samples_per_s", 1000}},
                             {{"path", "/home"}, {"samples_per_s", 100}},
                             {{"site", "other"}, {"samples_per_s", 1}}});
  EXPECT_NEAR(Seconds(it, Job(1, 1)), 80, 1e-9);
  it.folder = "/scratch";
  EXPECT_NEAR(Seconds(it, Job(1, 1)), 8, 1e-9);
  EXPECT_FALSE(it.SecondsOfOne(Job(8, 32, "big")));
  EXPECT_THAT(it.About(Job(8, 32, "big"), /*most_nodes=*/2),
              testing::EndsWith("trainbench run storage --set path=/scratch --set bytes=8000MB "
                                "--nodes 2 --ranks-per-node 4 --slurm big"));
}

}  // namespace
}  // namespace trainbench::analysis
