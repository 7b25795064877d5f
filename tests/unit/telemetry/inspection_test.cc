// Each fault is planted in the fake NVML or in /sys, beside the sound hardware that resembles it.
#include "agent/telemetry/inspection.h"

#include <gmock/gmock.h>

#include "agent/telemetry/firmware.h"
#include "agent/telemetry/node.h"
#include "tests/unit/telemetry/fake_machine.h"

namespace trainbench::telemetry {
namespace {

using testing::ElementsAre, testing::HasSubstr, testing::Pair, testing::UnorderedElementsAre;

class InspectionTest : public FakeMachine {
 protected:
  using Rows = std::map<std::string, v1::Inspection>;

  // Returns the rows by test. `during` takes precedence over `before`.
  Rows InspectGpu(const std::string& before, const std::string& during, double seconds = 3,
                  const std::string& uuid = Uuid(0)) {
    Write("nvml", before);
    Inspection inspection(Open(), uuid, /*with_ports=*/true);
    Write("nvml", during + " " + before);
    inspection.SampleUnderLoad();
    now_ += seconds;
    Rows rows;
    for (const v1::Inspection& row : inspection.Report()) {
      EXPECT_EQ(row.device(), uuid);
      rows[row.test()] = row;
    }
    return rows;
  }

  void WriteAdapter(const std::string& name, const Pairs& files) const {
    for (const auto& [file, content] : files)
      Write(Concat("sys/class/infiniband/", name, "/ports/1/", file), content);
  }

  void AddAdapter(const std::string& name) const {
    WriteAdapter(name, {{"state", "4: ACTIVE"},
                        {"phys_state", "5: LinkUp"},
                        {"rate", "200 Gb/sec (4X HDR)"},
                        {"link_layer", "InfiniBand"},
                        {"sm_lid", "0x1"},
                        {"../../board_id", "MT_0000000223"},
                        {"../../fw_ver", "20.39.1002"},
                        {"counters/symbol_error", "40"},
                        {"counters/link_error_recovery", "1"},
                        {"counters/link_downed", "0"},
                        {"counters/port_xmit_discards", "0"}});
  }
};

// An empty verdict stands for no row.
void Expect(const v1::Inspection& row, const std::string& verdict, const char* words) {
  EXPECT_EQ(row.verdict(), verdict) << row.detail();
  EXPECT_THAT(row.detail(), HasSubstr(words));
  if (verdict == "failed" || verdict == "untested") {
    EXPECT_THAT(row.detail(), HasSubstr("; ")) << "it names no remedy";
  }
}

TEST_F(InspectionTest, ASoundGpuPassesEveryTest) {
  Words found;
  for (const auto& [test, row] : InspectGpu("", ""))
    found.push_back(Concat(test, ": ", row.verdict(), " ", row.value(), " ", row.unit()));
  EXPECT_THAT(found, ElementsAre("ecc: ok 0 errors", "nvlink: ok 18 links", "pcie: ok 16 lanes",
                                 "remapped rows: ok 0 rows", "xid: ok 0 errors"));
}

TEST_F(InspectionTest, NamesEachFaultOfAGpuAndNoOther) {
  const struct {
    const char *test, *before, *during, *verdict, *words = "";
  } cases[] = {
      {"ecc", "ecc_uncorrected=2", "", "failed", "2 uncorrectable ECC errors since the driver"},
      {"ecc", "ecc_uncorrected=2", "ecc_uncorrected=3", "failed", "1 of them in this run"},
      {"ecc", "ecc_corrected=900000", "ecc_corrected=900020", "ok"},
      {"ecc", "ecc_corrected=900000", "ecc_corrected=0", "ok"},
      {"ecc", "", "ecc_corrected=5000", "failed", "corrected 5000 errors"},
      {"ecc", "ecc_error=3", "", ""},
      {"ecc", "ecc=0 ecc_default=0", "", ""},
      {"ecc", "ecc=0", "", "untested", "nvidia-smi -e 1"},
      {"ecc", "ecc_uncorrected_error=4", "", "untested", "Insufficient Permissions"},
      {"remapped rows", "rows=3", "", "ok"},
      {"remapped rows", "", "rows=1 rows_pending=1", "failed", "is pending"},
      {"remapped rows", "rows_failed=1", "", "failed", "could not be remapped"},
      {"remapped rows", "rows_error=999", "", "untested", "Unknown Error"},
      {"remapped rows", "rows_error=3 pages=4", "", "ok"},
      {"remapped rows", "rows_error=3 pages=61", "", "failed", "retired 61"},
      {"remapped rows", "rows_error=3 pages=1 pages_pending=1", "", "failed", "retirement"},
      {"remapped rows", "rows_error=3 pages_error=3", "", ""},
      {"pcie", "pcie_generation=1 pcie_width=8 state=8", "pcie_generation=5 pcie_width=16 state=2",
       "ok"},
      {"pcie", "pcie_width=8", "", "failed", "x8 under load, where GPU and slot allow generation"},
      {"pcie", "", "pcie_generation=3", "failed", "ran at generation 3 x16"},
      {"pcie", "", "pcie_generation=1 state=8", "ok"},
      {"pcie", "pcie_generation=1 state=8", "", "untested", "never seen at work"},
      {"pcie", "pcie_generation=4 pcie_max_generation=4", "", "ok"},
      {"pcie", "pcie_width=8 virtualization=1", "", "untested", "virtual machine"},
      {"pcie", "pcie_width=1 c2c=1", "", ""},
      {"pcie", "pcie_width_error=4", "", "untested", "Insufficient Permissions"},
      {"pcie", "pcie_replays=7000", "pcie_replays=7003", "ok"},
      {"pcie", "pcie_replays=7000", "pcie_replays=7500", "failed", "replay 500"},
      {"nvlink", "nvlinks=0", "", ""},
      {"nvlink", "nvlinks_down=2", "", "failed", "16 of its 18 NVLinks are up (down: 16, 17)"},
      {"nvlink", "", "nvlinks_down=18", "failed", "18 were before the run"},
      {"nvlink", "gpus=2 nvlinks_down.0=18", "", "failed", "0 of its 18"},
      {"nvlink", "model=800 nvlinks_down=10", "", "ok"},
      {"nvlink", "model=800 nvlinks_down=11", "", "failed", "7 of its 8"},
      // These cards have bridges or none, and leave six links unused.
      {"nvlink", "gpus=2 nvlink_switch=0 nvlinks_down=18", "", ""},
      {"nvlink", "gpus=3 nvlink_switch=0 nvlinks_down=6 nvlinks_down.0=18", "", ""},
      {"nvlink", "gpus=2 nvlink_switch=0 nvlinks_down=6", "", "ok"},
      {"nvlink", "gpus=2 nvlink_switch=0 nvlinks_down=7", "", "failed", "11 of its 12"},
      {"nvlink", "gpus=4 nvlink_switch=0 nvlinks_down=6 nvlinks_down.0=10", "", "failed", "8 of"},
      {"nvlink", "gpus=4 nvlink_switch=0 nvlinks_down.0=1 virtualization=1", "", "ok"},
      {"nvlink", "nvlink_crc=50000 nvlink_recoveries=2", "nvlink_crc=50010", "ok"},
      {"nvlink", "", "nvlink_crc=50000", "failed", "NVLink 3 had 50000 CRC errors"},
      {"nvlink", "", "nvlink_recoveries=1", "failed", "NVLink 3 had to recover 1 time"},
      {"nvlink", "nvlink_version=2", "nvlink_crc=50000", "failed", "50000 CRC errors"},
      {"nvlink", "nvlink_version=5", "nvlink_recoveries=2", "failed", "recover 2 times"},
      {"nvlink", "nvlink_crc_error=4 nvlink_recoveries_error=4", "", "untested", "counters"},
      {"xid", "", "xid=79", "failed", "Xid 79 in this run (it fell off the bus)"},
      {"xid", "", "xid=95", "failed", "Xid 95"},
      {"xid", "", "xid=31", "ok", "a program, and not the hardware, caused Xid 31"},
      {"xid", "", "xid=999", "untested", "Xid 999"},
      {"xid", "gpus=2", "xid.1=79", "ok"},
      {"xid", "xid_error=3", "", "untested", "dmesg"},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(Concat(c.before, " -> ", c.during));
    Rows rows = InspectGpu(c.before, c.during);
    Expect(rows[c.test], c.verdict, c.words);
    rows.erase(c.test);
    EXPECT_EQ(rows.size(), 4U);
    for (const auto& [test, row] : rows) Expect(row, "ok", "");
  }
}

TEST_F(InspectionTest, ALongRunMayCorrectMoreErrors) {
  Expect(InspectGpu("", "ecc_corrected=5000", /*seconds=*/600)["ecc"], "ok", "");
}

TEST_F(InspectionTest, ALostGpuFailsAndPassesNothing) {
  for (const char* before : {"", "error=15"}) {
    Rows rows = InspectGpu(before, "error=15");
    Expect(rows["xid"], "failed", "the driver has lost the GPU");
    for (const char* test : {"ecc", "remapped rows", "pcie", "nvlink"})
      Expect(rows[test], "untested", "GPU is lost");
  }
}

TEST_F(InspectionTest, AnInstanceIsJudgedByItsWholeGpu) {
  Rows rows = InspectGpu("mig=1 nvlinks_down=18", "ecc_uncorrected=1", 3, "MIG-00000000-1");
  Expect(rows["ecc"], "failed", "1 uncorrectable");
  Expect(rows["remapped rows"], "untested", "MIG");
  EXPECT_FALSE(rows.contains("nvlink"));
}

TEST_F(InspectionTest, ANarrowOrOldSlotIsNoFault) {
  Write("sys/devices/slot/0000:01:00.0/class", "0x030200");
  Write("sys/devices/slot/max_link_width", "8");
  Write("sys/devices/slot/max_link_speed", "16.0 GT/s PCIe");
  fs::create_directories(root_ / "sys/bus/pci/devices");
  fs::create_directory_symlink("../../../devices/slot/0000:01:00.0",
                               root_ / "sys/bus/pci/devices/0000:01:00.0");
  Expect(InspectGpu("pcie_width=8 pcie_generation=4", "")["pcie"], "ok", "generation 4 x8");
  const v1::Inspection narrow = InspectGpu("pcie_width=4 pcie_generation=4", "")["pcie"];
  Expect(narrow, "failed", "allow generation 4 x8");
  EXPECT_EQ(Concat(narrow.value(), " of ", narrow.reference(), " ", narrow.unit()), "4 of 8 lanes");
}

TEST_F(InspectionTest, NamesEachFaultOfAPortAndNoOther) {
  const std::pair<std::string, std::string> kDown{"state", "1: DOWN"},
      kPolling{"phys_state", "2: Polling"}, kHalf{"rate", "100 Gb/sec (2X HDR)"},
      kEthernet{"link_layer", "Ethernet"}, kOtherModel{"../../board_id", "MT_0000000222"};
  const struct {
    const char* name;
    Pairs before, during;
    const char *verdict, *words = "";
  } cases[] = {
      {"sound", {}, {}, "ok", "200 Gb/sec"},
      {"no cable", {kDown, kPolling, {"rate", "10 Gb/sec (4X SDR)"}}, {}, ""},
      {"a lost link", {kDown, kPolling, {"counters/link_downed", "1"}}, {}, "failed", "is down"},
      {"switched off",
       {kDown, {"phys_state", "3: Disabled"}, {"counters/link_downed", "1"}},
       {},
       ""},
      {"lost in the run", {}, {kDown}, "failed", "went down during the run"},
      {"no subnet manager", {{"state", "2: INIT"}}, {}, "failed", "subnet manager"},
      {"half the width", {kHalf}, {}, "failed", "100 Gb/sec (2X HDR), and mlx5_1:1 of the same"},
      {"a slower model", {kHalf, kOtherModel}, {}, "ok"},
      {"another fabric", {kHalf, {"sm_lid", "0x7"}}, {}, "ok"},
      {"one lane", {{"rate", "50 Gb/sec (1X HDR)"}, kOtherModel}, {}, "failed", "only one lane"},
      {"slowed in the run", {kOtherModel}, {kHalf}, "failed", "its rate fell"},
      {"slow Ethernet", {kEthernet, {"rate", "25 Gb/sec (1X EDR)"}}, {}, "ok"},
      {"unused Ethernet", {kEthernet, kDown, {"counters/link_downed", "1"}}, {}, ""},
      {"a wrong bit", {}, {{"counters/symbol_error", "41"}}, "ok"},
      {"wrong bits", {}, {{"counters/symbol_error", "140"}}, "failed", "symbol_error grew by 100"},
      {"a recovery", {}, {{"counters/link_error_recovery", "2"}}, "failed", "recovery grew by 1"},
      {"congestion", {}, {{"counters/port_xmit_discards", "900"}}, "ok"},
      {"cleared in the run", {}, {{"counters/symbol_error", "0"}}, "ok"},
      {"saturated", {{"counters/symbol_error", "65535"}}, {}, "untested", "symbol_error is stuck"},
      {"no counters",
       {{"counters/symbol_error", "N/A (no PMA)"},
        {"counters/link_error_recovery", "N/A (no PMA)"},
        {"counters/link_downed", "N/A (no PMA)"}},
       {},
       "untested",
       "error counters cannot be read"},
      {"a virtual function", {{"../../device/physfn", ""}}, {}, ""},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(c.name);
    Reset();
    AddAdapter("mlx5_0");
    AddAdapter("mlx5_1");
    WriteAdapter("mlx5_0", c.before);
    Inspection inspection(Open(), "", /*with_ports=*/true);
    WriteAdapter("mlx5_0", c.during);
    Rows rows;
    for (const v1::Inspection& row : inspection.Report()) rows[row.device()] = row;
    Expect(rows["mlx5_0:1"], c.verdict, c.words);
    Expect(rows["mlx5_1:1"], "ok", "");
    EXPECT_EQ(rows["mlx5_1:1"].value(), 200);
  }
  EXPECT_TRUE(Inspection(Open(), "", /*with_ports=*/false).Report().empty());
}

TEST_F(InspectionTest, DescribesWhatLiesBelowTheSoftware) {
  const std::string governor =
      Concat("sys/devices/system/cpu/cpu", AllowedCpus()[0], "/cpufreq/scaling_governor");
  Reset({{"nvml", "gpus=3 vbios.2=7 host=5"},
         {"proc/meminfo", "MemTotal: 8192 kB"},
         {"proc/cpuinfo", "microcode\t: 0x2b000603\n\nmicrocode\t: 0x2b000603"},
         {"sys/class/dmi/id/bios_version", "2.4.1"},
         {"sys/class/dmi/id/product_serial", "J7X2K93"},
         {governor, "performance"}},
        {{"SLURM_MEM_PER_NODE", "1"}});
  for (const char* name : {"mlx5_0", "mlx5_1", "mlx5_2"}) AddAdapter(name);
  WriteAdapter("mlx5_1", {{"rate", "2.5 Gb/sec (1X SDR)"}});
  WriteAdapter("mlx5_2", {{"state", "1: DOWN"}});
  const v1::Node node = DescribeNode(Open());
  EXPECT_EQ(node.serial(), "J7X2K93");
  EXPECT_EQ(node.gpus(2).serial(), "1650000005002");
  EXPECT_EQ(node.machine_memory_bytes(), 8U << 20);
  EXPECT_EQ(node.memory_bytes(), 1U << 20);
  EXPECT_EQ(node.rdma_megabits_per_s(), 202'500U);
  EXPECT_THAT(node.firmware(),
              UnorderedElementsAre(Pair("bios", "2.4.1"), Pair("microcode", "0x2b000603"),
                                   Pair("governor", "performance"),
                                   Pair("vbios", "96.00.74.00.01 and 96.00.74.00.07"),
                                   Pair("infiniband_firmware", "20.39.1002")));
  EXPECT_TRUE(ChangedFirmware(root_, node).empty());
  Write(governor, "powersave");
  EXPECT_THAT(ChangedFirmware(root_, node), ElementsAre(Pair("governor", "powersave")));
}

TEST_F(InspectionTest, WhatIsUnknownStaysEmpty) {
  Reset({{"nvml", "serial_error=3 vbios_error=3"},
         {"sys/class/dmi/id/product_serial", "To Be Filled By O.E.M."}});
  const v1::Node node = DescribeNode(Open());
  EXPECT_EQ(node.serial() + node.gpus(0).serial(), "");
  EXPECT_TRUE(node.firmware().empty());
}

}  // namespace
}  // namespace trainbench::telemetry
