// Which GPUs an agent offers, and which of them a run takes.
#include <gmock/gmock.h>
#include <unistd.h>

#include "agent/telemetry/node.h"
#include "agent/telemetry/occupancy.h"
#include "tests/unit/telemetry/fake_machine.h"

namespace trainbench::telemetry {
namespace {

using testing::HasSubstr;
using GpusTest = FakeMachine;

TEST_F(GpusTest, ClaimsOnlyVisibleGpus) {
  const struct {
    const char* name;
    Pairs variables;
    std::vector<int> want;
    const char* problem = "";
  } cases[] = {
      {"all", {}, {0, 1, 2}},
      {"a job without GPUs", {{"SLURM_JOB_ID", "7"}}, {}},
      {"indices", {{"SLURM_JOB_ID", "7"}, {"CUDA_VISIBLE_DEVICES", "2, 0"}}, {2, 0}},
      {"UUIDs", {{"CUDA_VISIBLE_DEVICES", Uuid(1) + ",GPU-00000002"}}, {1, 2}},
      {"empty", {{"CUDA_VISIBLE_DEVICES", ""}}, {}},
      {"a wrong entry ends the list", {{"CUDA_VISIBLE_DEVICES", "1,7,0"}}, {1}, "'7'"},
      {"a device cgroup", {{"FAKE_NVML", "error.0=4"}, {"CUDA_VISIBLE_DEVICES", "0"}}, {1}},
      {"one is lost", {{"FAKE_NVML", "error.1=15"}}, {0, 2}, "GPU is lost"},
      {"a broken driver", {{"FAKE_NVML", "init_error=18"}}, {}, "version mismatch"},
      {"no library", {{"TRAINBENCH_NVML", "libabsent.so"}}, {}, "cannot load NVML"},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(c.name);
    Reset({{"nvml", "gpus=3"},
           {"sys/bus/pci/devices/0000:01:00.0/vendor", "0x10de"},
           {"sys/bus/pci/devices/0000:01:00.0/class", "0x030200"}},
          c.variables);
    const v1::Node node = DescribeNode(Open());
    ASSERT_EQ(node.gpus_size(), std::ssize(c.want));
    for (int i = 0; i < node.gpus_size(); ++i) EXPECT_EQ(node.gpus(i).uuid(), Uuid(c.want[i]));
    EXPECT_THAT(node.gpu_problem(), HasSubstr(c.problem));
    EXPECT_EQ(node.gpu_problem().empty(), *c.problem == '\0');
  }
}

TEST_F(GpusTest, OffersOneInstanceOfADividedGpuAndNeverTheWhole) {
  for (const auto& [visible, want] : Pairs{{"0", "MIG-00000000-0"},
                                           {Uuid(0), "MIG-00000000-0"},
                                           {"MIG-00000000-1,MIG-00000000-0", "MIG-00000000-1"}}) {
    Reset({{"nvml", "mig=1"}}, {{"CUDA_VISIBLE_DEVICES", visible}});
    const v1::Node node = DescribeNode(Open());
    ASSERT_EQ(node.gpus_size(), 1) << visible;
    EXPECT_EQ(node.gpus(0).uuid(), want);
    EXPECT_THAT(node.gpus(0).name(), HasSubstr("MIG 3g.40gb"));
  }
  Reset({{"nvml", "gpus=3 mig.0=1 mig.2=2"}});
  const v1::Node node = DescribeNode(Open());
  ASSERT_EQ(node.gpus_size(), 2);
  EXPECT_EQ(node.gpus(0).uuid(), "MIG-00000000-0");
  EXPECT_EQ(node.gpus(1).uuid(), Uuid(1));
  EXPECT_THAT(node.gpu_problem(), HasSubstr("has no instance"));
}

TEST_F(GpusTest, ChoosesAGpuThatNobodyElseUses) {
  const struct {
    const char* nvml;
    int want;
    const char* problem = "";
    const char* warning = "";
  } cases[] = {
      {"", 0},
      {"other.0=9", 1},
      {"other.0=9 other_util.0=0", 1},
      {"other=9 other_util.1=0", 1, "", "open in process 9 (train.py) of root"},
      {"other=9", 0, "is in use by process 9 (train.py) of root"},
      {"other.0=9 model.1=200", 0, "is in use by process 9"},
      {"other=9 other_util=-1 util=20", 0, "is in use by process 9"},
      {"other=9 other_util=-1 util_error=3", 0, "is in use by process 9"},
      {"other=8", 0},
      {"util=90", 0, "cannot be seen from here, for 90 %"},
      {"util=20", 0},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(c.nvml);
    Reset({{"nvml", Concat(c.nvml, " gpus=2 processes=1 util=0")},
           {"proc/8/status", "Name:\tnvidia-cuda-mps\nUid:\t0\t0\t0\t0"},
           {"proc/9/status", "Name:\ttrain.py\nUid:\t0\t0\t0\t0"}});
    const GpuChoice choice = ChooseGpus(Open(), DescribeNode(Open()), 1);
    EXPECT_EQ(choice.node.gpus(0).uuid(), Uuid(c.want));
    for (const auto& [got, want] :
         Pairs{{choice.problem, c.problem}, {Join(choice.warnings, ""), c.warning}}) {
      EXPECT_THAT(got, HasSubstr(want));
      EXPECT_EQ(got.empty(), want.empty()) << got;
    }
  }
}

TEST_F(GpusTest, TellsTheRunFromAnIntruder) {
  const struct {
    const char* name;
    const char* before;
    const char* during;
    const char* want;
  } cases[] = {
      {"alone", "", "own=7", ""},
      {"a newcomer", "", "own=7 other=9", "process 9"},
      {"an idle newcomer", "", "own=7 other=9 other_util=0", ""},
      {"a newcomer under MIG", "", "own=7 other=9 other_util=-1", "process 9"},
      {"the run, by the host's number", "", "own=70007", ""},
      {"one that wakes up, by the host's number", "other=9", "own=70007 other=9", "process 9"},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(c.name);
    Reset({{"nvml", Concat("processes=1 ", c.before)},
           {"proc/7/stat",
            Concat("7 (worker) S ", getpid(), " 0 0 0 0 0 0 0 0 0 0 0 0 0 20 0 1 0 5 0")}});
    const GpuWatch watch(Open(), Uuid(0));
    Write("nvml", Concat("processes=1 ", c.during));
    EXPECT_EQ(watch.Intruders(), c.want);
  }
}

TEST_F(GpusTest, AMachineWithoutGpusHasNoProblem) {
  Reset({}, {{"TRAINBENCH_NVML", "libabsent.so"}});
  EXPECT_EQ(DescribeNode(Open()).gpu_problem(), "");
}

}  // namespace
}  // namespace trainbench::telemetry
