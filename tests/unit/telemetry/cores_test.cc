// Which cores a node offers, and which of them a rank gets.
#include <gmock/gmock.h>
#include <hwloc.h>

#include "agent/telemetry/node.h"
#include "agent/telemetry/placement.h"
#include "common/base/error.h"
#include "tests/unit/telemetry/fake_machine.h"
#include "trainbench/v1/node.pb.h"

namespace trainbench::telemetry {
namespace {

using Cpus = std::vector<uint32_t>;
using testing::ElementsAre;

// Two sockets of 64 cores, with siblings numbered side by side, and as Linux usually does it.
constexpr const char* kSideBySide = "pack:2 [numa] core:64 pu:2";
constexpr const char* kApart = "pack:2 [numa] core:64 pu:2(indexes=2*128:1*2)";

Cpus Range(uint32_t first, uint32_t count, uint32_t step = 1) {
  Cpus cpus;
  for (uint32_t i = 0; i < count; ++i) cpus.push_back(first + i * step);
  return cpus;
}

class CoresTest : public FakeMachine {
 protected:
  v1::Node Describe(const Cpus& allowed) {
    System system = Open();
    system.allowed_cpus = [&] { return allowed; };
    return DescribeNode(system);
  }

  static std::vector<Cpus> Place(const v1::Node& node, const Demand& demand) {
    std::vector<Cpus> ranks;
    for (const Placement& rank : PlaceRanks(node, demand)) ranks.push_back(rank.cpus);
    return ranks;
  }

  // For what a synthetic description cannot say. Returns it as XML.
  static std::string Export(const char* synthetic,
                            const std::function<void(hwloc_topology_t)>& change) {
    hwloc_topology_t machine = nullptr;
    hwloc_topology_init(&machine);
    hwloc_topology_set_synthetic(machine, synthetic);
    hwloc_topology_load(machine);
    change(machine);
    char* buffer = nullptr;
    int size = 0;
    hwloc_topology_export_xmlbuffer(machine, &buffer, &size, 0);
    std::string xml = buffer;
    hwloc_free_xmlbuffer(machine, buffer);
    hwloc_topology_destroy(machine);
    return xml;
  }

  void Use(const std::string& xml) const {
    Write("topology.xml", xml);
    setenv("HWLOC_XMLFILE", (root_ / "topology.xml").c_str(), 1);
  }

  // Eight cores of one thread at `slow_mhz`, and then four of two threads.
  void UseLaptop(const char* slow_mhz) const {
    Use(Export("core:12 pu:2", [&](hwloc_topology_t machine) {
      hwloc_bitmap_t cpus = hwloc_bitmap_alloc();
      for (const bool fast : {false, true}) {
        std::string name = "FrequencyMaxMHz", value = fast ? "4700" : slow_mhz;
        hwloc_info_s info{name.data(), value.data()};
        hwloc_bitmap_list_sscanf(cpus, fast ? "16-23" : "0-15");
        hwloc_cpukinds_register(machine, cpus, fast ? 1 : 0, 1, &info, 0);
      }
      hwloc_bitmap_list_sscanf(cpus, "0,2,4,6,8,10,12,14,16-23");
      hwloc_topology_restrict(machine, cpus, 0);
      hwloc_bitmap_free(cpus);
    }));
  }

  // Two GPUs on each of four NUMA nodes of 8 cores, the first ones on the last node.
  void UseGpuServer() const {
    std::string xml = Export("pack:4 [numa] core:8 pu:2", [](hwloc_topology_t) {});
    size_t at = 0;
    for (int package = 0; package < 4; ++package) {
      at = xml.find('>', xml.find("type=\"Package\"", at)) + 1;
      for (const int gpu : {7 - 2 * package, 6 - 2 * package}) {
        xml.insert(at, Concat("<object type=\"PCIDev\" pci_busid=\"0000:0", gpu + 1,
                              ":00.0\" pci_type=\"0302 [10de:2330] [0000:0000] a1\"/>"));
      }
    }
    Use(xml);
  }

  const Cpus laptop_ = {0, 2, 4, 6, 8, 10, 12, 14, 16, 17, 18, 19, 20, 21, 22, 23};
};

TEST_F(CoresTest, CoresArePhysicalUnderBothNumberings) {
  for (const bool apart : {false, true}) {
    SCOPED_TRACE(apart);
    setenv("HWLOC_SYNTHETIC", apart ? kApart : kSideBySide, 1);
    const uint32_t step = apart ? 1 : 2;
    const v1::Node node = Describe(Range(0, 256));
    EXPECT_EQ(node.cores(), 128U);
    EXPECT_EQ(node.hardware_threads(), 256U);
    EXPECT_THAT(Place(node, {.threads = 128}), ElementsAre(Range(0, 128, step)));
    EXPECT_THAT(Place(node, {.ranks = 2, .threads = 8}),
                ElementsAre(Range(0, 8, step), Range(64 * step, 8, step)));
    EXPECT_EQ(PlaceRanks(node, {.threads = 2})[0].siblings,
              apart ? Cpus({128, 129}) : Cpus({1, 3}));
    EXPECT_THAT(Place(node, {.threads = 4, .smt = true}),
                ElementsAre(apart ? Cpus{0, 1, 128, 129} : Range(0, 4)));
    EXPECT_THAT(Place(node, {.threads = 256, .smt = true}), ElementsAre(Range(0, 256)));

    const v1::Node masked = Describe(Range(0, 8));
    EXPECT_EQ(masked.cores(), apart ? 8U : 4U);
    EXPECT_THAT(masked.sibling_cpus(), testing::ElementsAreArray(Range(128, apart ? 8 : 0)));
  }
}

TEST_F(CoresTest, AMaskWiderThanTheJobIsCutToWholeCores) {
  Reset({}, {{"HWLOC_SYNTHETIC", kSideBySide}, {"SLURM_CPUS_PER_TASK", "4"}});
  EXPECT_EQ(Describe(Range(0, 256)).cores(), 4U);
  EXPECT_THAT(Describe(Range(0, 8)).cpus(), testing::ElementsAreArray(Range(0, 8)));
  setenv("TRAINBENCH_JOB_CPUS_PER_CORE", "2", 1);
  EXPECT_THAT(Describe(Range(0, 256)).cpus(), ElementsAre(0, 1, 2, 3));

  Reset({}, {{"SLURM_CPUS_PER_TASK", "2"}});
  UseGpuServer();
  EXPECT_THAT(Describe(Range(0, 64)).cpus(), ElementsAre(48, 49, 50, 51));
}

TEST_F(CoresTest, AQuotaBoundsTheCores) {
  const Pairs version2 = {{"proc/self/cgroup", "0::/pod/box"},
                          {"sys/fs/cgroup/pod/box/cpu.max", "max 100000"},
                          {"sys/fs/cgroup/pod/cpu.max", "250000 100000"}};
  const auto version1 = [](const char* quota) {
    return Pairs{{"proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/docker/abc\n0::/"},
                 {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", quota},
                 {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "50000"}};
  };
  const struct {
    Pairs files;
    double quota;
    uint32_t cores;
    uint32_t hardware_threads;
  } cases[] = {{version2, 2.5, 2, 2},
               {version1("12500"), 0.25, 1, 1},
               {version1("300000"), 6, 4, 6},
               {version1("400000"), 0, 4, 8},
               {version1("-1"), 0, 4, 8}};
  for (const auto& c : cases) {
    SCOPED_TRACE(c.files.back().second + c.files[1].second);
    Reset(c.files, {{"HWLOC_SYNTHETIC", "core:4 pu:2"}});
    const v1::Node node = Describe(Range(0, 8));
    EXPECT_EQ(node.cpu_quota(), c.quota);
    EXPECT_EQ(node.cores(), c.cores);
    EXPECT_EQ(node.hardware_threads(), c.hardware_threads);
  }
}

TEST_F(CoresTest, FastCoresGoFirstAndEvenly) {
  UseLaptop("3400");
  const v1::Node node = Describe(laptop_);
  EXPECT_EQ(node.cores(), 12U);
  EXPECT_EQ(node.slow_cores(), 8U);
  EXPECT_THAT(Place(node, {.threads = 4}), ElementsAre(Range(16, 4, 2)));
  for (const Placement& rank : PlaceRanks(node, {.ranks = 2, .threads = 6})) {
    EXPECT_EQ(rank.slow_cores, 4U);
  }
  EXPECT_THAT(Place(node, {.threads = 16, .smt = true}), ElementsAre(laptop_));
}

TEST_F(CoresTest, FavouredCoresMakeNoHybrid) {
  UseLaptop("4500");
  EXPECT_EQ(Describe(laptop_).slow_cores(), 0U);
}

TEST_F(CoresTest, EachRankLiesNearItsGpu) {
  setenv("FAKE_NVML", "gpus=8", 1);
  UseGpuServer();
  const v1::Node node = Describe(Range(0, 64));
  const std::vector<Placement> ranks = PlaceRanks(node, {.ranks = 8, .threads = 4, .gpus = true});
  for (int rank = 0; rank < 8; ++rank) {
    EXPECT_EQ(ranks[rank].cpus, Range(16 * (3 - rank / 2) + 8 * (rank % 2), 4, 2));
    EXPECT_EQ(ranks[rank].gpu_uuid, Uuid(rank));
  }
  EXPECT_THROW(PlaceRanks(node, {.ranks = 9, .gpus = true}), Error);
}

TEST_F(CoresTest, TooManyThreadsTakeSiblingsBeforeTheyShare) {
  setenv("HWLOC_SYNTHETIC", "numa:2 core:4 pu:2", 1);
  const struct {
    const char* name;
    Cpus allowed;
    int threads;
    std::vector<Cpus> want;
  } cases[] = {
      {"far cores before siblings", Range(0, 16), 6, {{0, 2, 4, 6, 8, 10}}},
      {"no core is shared",
       Range(0, 16),
       99,
       {Range(0, 4), Range(8, 4), Range(4, 4), Range(12, 4)}},
      {"the node with room", {0, 8, 10}, 2, {{8, 10}}},
      {"more ranks than cores", {0, 1}, 1, {{0}, {1}}},
      {"more ranks than CPUs", {4, 6}, 2, {{4}, {6}, {4}}},
      {"CPUs unknown to hwloc", {40, 41}, 2, {{40, 41}}},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(c.name);
    EXPECT_EQ(Place(Describe(c.allowed), {static_cast<int>(c.want.size()), c.threads}), c.want);
  }
}

}  // namespace
}  // namespace trainbench::telemetry
