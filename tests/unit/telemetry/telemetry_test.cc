#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>

#include "agent/telemetry/cgroup.h"
#include "agent/telemetry/meter.h"
#include "agent/telemetry/node.h"
#include "common/base/files.h"
#include "common/base/text.h"
#include "tests/unit/telemetry/fake_machine.h"

namespace trainbench::telemetry {
namespace {

using testing::HasSubstr;

constexpr uint64_t kMiB = 1 << 20;

using NodeTest = FakeMachine;

TEST_F(NodeTest, MemoryIsTheLeastLimit) {
  const struct {
    const char* name;
    Pairs files;
    Pairs variables;
    uint64_t want;
  } cases[] = {
      {"the machine's", {}, {}, 8192 * kMiB},
      {"an ancestor's in v2",
       {{"proc/self/cgroup", "0::/job/step"},
        {"sys/fs/cgroup/job/step/memory.max", "max"},
        {"sys/fs/cgroup/job/memory.max", "1048576"}},
       {},
       kMiB},
      {"v1 wins over v2",
       {{"proc/self/cgroup", "0::/\n4:cpu,memory:/job\n1:pids:/"},
        {"sys/fs/cgroup/memory.max", "1"},
        {"sys/fs/cgroup/memory/job/memory.stat", "rss 5\nhierarchical_memory_limit 2097152"}},
       {},
       2 * kMiB},
      {"a container sees only its own group",
       {{"proc/self/cgroup", "4:memory:/docker/abc"},
        {"sys/fs/cgroup/memory/memory.stat", "hierarchical_memory_limit 1048576"}},
       {},
       kMiB},
      {"Slurm's", {}, {{"SLURM_MEM_PER_NODE", "300"}}, 300 * kMiB},
      {"--mem=0 means all", {}, {{"SLURM_MEM_PER_NODE", "0"}}, 8192 * kMiB},
      {"per CPU", {}, {{"SLURM_MEM_PER_CPU", "70"}, {"SLURM_CPUS_PER_TASK", "1"}}, 70 * kMiB},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(c.name);
    Reset(c.files, c.variables);
    Write("proc/meminfo", "MemTotal:        8388608 kB\nMemFree: 1 kB");
    EXPECT_EQ(DescribeNode(Open()).memory_bytes(), c.want);
  }
}

TEST_F(NodeTest, DescribesCpusAndGpus) {
  Reset({{"proc/cpuinfo", "model\t\t: 85\nmodel name\t: Xeon: Gold"},
         {"proc/sys/kernel/random/boot_id", "abc"}},
        {{"SLURM_CPUS_PER_TASK", "1"}});
  const v1::Node node = DescribeNode(Open());
  EXPECT_EQ(node.cpu_model(), "Xeon: Gold");
  EXPECT_EQ(node.boot_id(), "abc");
  EXPECT_EQ(node.cores(), 1U);
  EXPECT_EQ(node.driver_version(), "580.65.06");
  ASSERT_EQ(node.gpus_size(), 1);
  EXPECT_EQ(node.gpus(0).name(), "NVIDIA H100 80GB HBM3");
  EXPECT_EQ(node.gpus(0).memory_bytes(), 85'520'809'984U);
  EXPECT_EQ(node.gpus(0).pci_address(), "0000:01:00.0");
}

TEST_F(NodeTest, CountsOomKillsInBothVersions) {
  EXPECT_EQ(OomKills(root_), std::nullopt);
  Reset(
      {{"proc/self/cgroup", "0::/job"}, {"sys/fs/cgroup/job/memory.events", "oom 5\noom_kill 2"}});
  EXPECT_EQ(OomKills(root_), 2U);
  Reset({{"proc/self/cgroup", "3:memory:/job"},
         {"sys/fs/cgroup/memory/job/memory.oom_control", "oom_kill_disable 0\noom_kill 3"}});
  EXPECT_EQ(OomKills(root_), 3U);
}

class MeterTest : public FakeMachine {
 protected:
  void Process(int pid, int parent, int cpu_seconds, int mebibytes, int start_time = 5) const {
    Proportional(pid, mebibytes);
    Write(Concat("proc/", pid, "/stat"),
          Concat(pid, " (a) b) S ", parent, " 0 0 0 0 0 0 0 0 0 ",
                 cpu_seconds * sysconf(_SC_CLK_TCK), " 0 0 0 20 0 1 0 ", start_time, " 0"));
    Write(Concat("proc/", pid, "/status"),
          Concat("VmHWM:\t ", mebibytes * 1024, " kB\nVmRSS:\t ", mebibytes * 1024, " kB"));
  }

  void Proportional(int pid, int mebibytes) const {
    Write(Concat("proc/", pid, "/smaps_rollup"), Concat("Pss: ", mebibytes * 1024, " kB"));
  }

  // The seconds for which each CPU has been busy.
  void Busy(const std::vector<int>& seconds) const {
    std::string each;
    int64_t all = 0;
    for (size_t cpu = 0; cpu < seconds.size(); ++cpu) {
      each += Concat("\ncpu", cpu, ' ', seconds[cpu] * sysconf(_SC_CLK_TCK), " 0 0 0 0 0 0 0");
      all += seconds[cpu] * sysconf(_SC_CLK_TCK);
    }
    Write("proc/stat", Concat("cpu  ", all, " 0 0 0 0 0 0 0", each));
  }

  void Zone(const std::string& zone, const std::string& name, uint64_t joules) const {
    Write("sys/class/powercap/" + zone + "/name", name);
    Write("sys/class/powercap/" + zone + "/max_energy_range_uj", "1000000000");
    Write("sys/class/powercap/" + zone + "/energy_uj", std::to_string(joules * 1'000'000));
  }

  // Moves the clock on and sets the counters.
  void After(double seconds, int cpu_seconds, int cpu_joules, const std::string& nvml) {
    now_ += seconds;
    Process(7, 1, cpu_seconds, 10);
    Zone("intel-rapl:0", "package-0", cpu_joules);
    Zone("intel-rapl:0:0", "core", cpu_joules);
    Zone("intel-rapl-mmio:0", "package-0", cpu_joules);
    Write("nvml", "gpus=2 util.0=1 energy_mj.0=1 " + nvml);
  }

  Meter Measuring(const NodeRole& role = {.agent = 7}) {
    After(0, 0, 0, "energy_mj=5000");
    Meter meter(Open(), 7, {.cpus = {0, 1}, .gpu_uuid = Uuid(1), .siblings = {2}}, role);
    meter.SetPhase("measure");
    return meter;
  }
};

TEST_F(MeterTest, UsageCoversOnlyTheMeasuredPhases) {
  Meter meter = Measuring();
  After(2, 4, 900, "energy_mj=105000 util=100 throttle=0x40");
  const v1::Telemetry sample = meter.Sample();
  EXPECT_EQ(sample.elapsed_s(), 2);
  EXPECT_EQ(sample.cpu_util(), 1);
  EXPECT_EQ(sample.cpu_power_w(), 450);
  EXPECT_EQ(sample.ram_bytes(), 10 * kMiB);
  EXPECT_EQ(sample.gpu_throttle_reasons(), 0x40U);
  EXPECT_EQ(sample.gpu_clock_mhz(), 1275U);
  EXPECT_EQ(sample.gpu_power_w(), 694.668);
  meter.SetPhase("test");
  After(50, 5, 950, "energy_mj=900000 util=3");
  meter.SetPhase("measure");
  After(2, 7, 30, "energy_mj=950000 util=50");  // RAPL wraps at 1,000 J.
  const v1::Usage usage = meter.Finish();
  EXPECT_EQ(usage.cpu_util(), 0.75);
  EXPECT_EQ(usage.gpu_util(), 0.75);
  EXPECT_EQ(usage.gpu_energy_j(), 150);
  EXPECT_EQ(usage.cpu_energy_j(), 980);
  EXPECT_TRUE(usage.missing().empty());
}

TEST_F(MeterTest, AReturnToWarmUpDiscardsTheUsageSoFar) {
  Meter meter = Measuring();
  After(2, 4, 900, "energy_mj=105000 util=100");
  meter.SetPhase("warmup");
  meter.SetPhase("measure");
  After(2, 5, 930, "energy_mj=125000 util=50");
  const v1::Usage usage = meter.Finish();
  EXPECT_EQ(usage.cpu_util(), 0.25);
  EXPECT_EQ(usage.gpu_util(), 0.5);
  EXPECT_EQ(usage.gpu_energy_j(), 20);
  EXPECT_EQ(usage.cpu_energy_j(), 30);
}

TEST_F(MeterTest, SaysWhyAValueIsMissing) {
  const struct {
    double seconds;
    const char* nvml;
    const char* removed;
    const char* field;
    const char* reason;
  } cases[] = {
      {1.5, "energy_mj=9000", "none", "gpu_energy_j", "too short"},
      {0.1, "", "none", "cpu_util", "too short"},
      {3, "energy_mj=10", "none", "gpu_energy_j", "reset"},
      {3, "energy_mj=5000", "none", "gpu_energy_j", "does not move"},
      {3, "energy_error=3", "none", "gpu_energy_j", "Not Supported"},
      {3, "error=15", "none", "gpu_util", "GPU is lost"},
      {3, "", "sys", "cpu_energy_j", "cannot read"},
      {3, "", "proc", "cpu_util", "gone"},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(c.reason);
    Meter meter = Measuring();
    After(c.seconds, 1, 50, c.nvml);
    fs::remove_all(root_ / c.removed);
    const v1::Usage usage = meter.Finish();
    ASSERT_TRUE(usage.missing().contains(c.field));
    EXPECT_THAT(usage.missing().at(c.field), HasSubstr(c.reason));
    EXPECT_FALSE(
        usage.GetReflection()->HasField(usage, usage.GetDescriptor()->FindFieldByName(c.field)));
  }
}

TEST_F(MeterTest, CountsDescendantsButNotAReusedId) {
  Meter meter = Measuring();
  After(4, 1, 1, "");
  Process(8, 7, 1, 20);
  Process(9, 8, 2, 30);
  Process(10, 1, 50, 500);
  Write("proc/7/task/7/children", "8 ");
  EXPECT_EQ(meter.Sample().ram_bytes(), 60 * kMiB);
  now_ += 1;
  Process(7, 1, 900, 900, 6);
  const v1::Usage usage = meter.Finish();
  EXPECT_EQ(usage.cpu_util(), 0.5);
  EXPECT_EQ(usage.peak_ram_bytes(), 60 * kMiB);
}

TEST_F(MeterTest, CountsSharedPagesOnce) {
  Meter forks = Measuring();
  for (const int pid : {7, 8, 9}) {
    Process(pid, pid == 7 ? 1 : 7, 0, 300);
    Proportional(pid, 110);
  }
  Write("proc/7/task/7/children", "8 9");
  EXPECT_EQ(forks.Sample().ram_bytes(), 330 * kMiB);
  EXPECT_EQ(forks.Finish(300 * kMiB).peak_ram_bytes(), 330 * kMiB);

  // Four ranks map 400 MiB of data, and this one's peak came after the last reading.
  Reset();
  Meter rank = Measuring({.ranks = 4});
  Process(7, 1, 0, 500);
  Proportional(7, 200);
  EXPECT_EQ(rank.Sample().ram_bytes(), 200 * kMiB);
  EXPECT_EQ(rank.Finish(550 * kMiB).peak_ram_bytes(), 250 * kMiB);
}

TEST_F(MeterTest, SeesOthersOnSiblingsAndOnTheNodeAndKeepsNoEnergyOfTheirs) {
  const struct {
    const char* name;
    std::vector<int> busy;  // The rank has CPUs 0 and 1, whose sibling is 2.
    bool shared_by_slurm;
    double other_load;
    double neighbour_cpus;
    bool has_energy;
  } cases[] = {
      {"alone", {4, 4, 0, 0}, false, 0, 0, true},
      {"on a sibling", {4, 4, 4, 0}, false, 0.5, 1, false},
      {"on another core", {4, 4, 0, 2}, false, 0, 0.5, false},
      {"in a job that shares its node", {4, 4, 0, 0}, true, 0, 0, false},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(c.name);
    Busy({0, 0, 0, 0});
    Meter meter = Measuring({.agent = 7, .shared_by_slurm = c.shared_by_slurm});
    After(4, 8, 100, "");
    Busy(c.busy);
    const v1::Usage usage = meter.Finish();
    EXPECT_EQ(usage.other_load(), c.other_load);
    EXPECT_EQ(usage.neighbour_cpus(), c.neighbour_cpus);
    EXPECT_EQ(usage.has_cpu_energy_j(), c.has_energy);
    EXPECT_EQ(usage.missing().contains("cpu_energy_j"), !c.has_energy);
  }
}

TEST_F(MeterTest, ReadsARealZombie) {
  const pid_t child = fork();
  if (child == 0) {
    raise(SIGSTOP);
    while (clock() < CLOCKS_PER_SEC / 5) {
    }
    _exit(0);
  }
  siginfo_t info;
  waitid(P_PID, child, &info, WSTOPPED);
  Meter meter({.now = [this] { return now_; }}, child, {.cpus = {0}}, {});
  meter.SetPhase("warmup");
  meter.SetPhase("measure");
  kill(child, SIGCONT);
  waitid(P_PID, child, &info, WEXITED | WNOWAIT);
  now_ += 1;
  const v1::Usage usage = meter.Finish();
  waitpid(child, nullptr, 0);
  EXPECT_NEAR(usage.cpu_util(), 0.2, 0.1);
  EXPECT_GT(usage.peak_ram_bytes(), 0U);
  EXPECT_EQ(usage.missing().at("gpu_util"), "the run uses no GPU");
}

}  // namespace
}  // namespace trainbench::telemetry
