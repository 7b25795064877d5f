#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

#include "agent/telemetry/system.h"
#include "common/base/files.h"
#include "common/base/text.h"

namespace trainbench::telemetry {

namespace fs = std::filesystem;
using Pairs = std::vector<std::pair<std::string, std::string>>;

inline std::string Uuid(int gpu) {
  return Concat("GPU-0000000", gpu, "-0000-0000-0000-000000000000");
}

// A machine of our own making: its /proc and /sys, its NVML, its clock and its variables.
class FakeMachine : public testing::Test {
 protected:
  void SetUp() override { Reset(); }
  void TearDown() override { fs::remove_all(root_); }

  void Reset(const Pairs& files = {}, const Pairs& variables = {}) {
    fs::remove_all(root_);
    for (const char* name : {"CUDA_VISIBLE_DEVICES", "SLURM_JOB_ID", "SLURM_CPUS_PER_TASK",
                             "FAKE_NVML", "TRAINBENCH_JOB_CPUS_PER_CORE", "SLURM_MEM_PER_NODE",
                             "SLURM_MEM_PER_CPU", "HWLOC_SYNTHETIC", "HWLOC_XMLFILE"}) {
      unsetenv(name);
    }
    setenv("TRAINBENCH_SYSTEM_ROOT", root_.c_str(), 1);
    setenv("TRAINBENCH_NVML", SiblingProgram("fake-nvml/libnvidia-ml.so.1").c_str(), 1);
    setenv("FAKE_NVML_FILE", (root_ / "nvml").c_str(), 1);
    for (const auto& [path, content] : files) Write(path, content);
    for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
  }

  void Write(const std::string& path, const std::string& content) const {
    fs::create_directories((root_ / path).parent_path());
    std::ofstream(root_ / path) << content << '\n';
  }

  System Open() {
    System system = OpenSystem();
    system.now = [this] { return now_; };
    return system;
  }

  const fs::path root_ = fs::temp_directory_path() / ("telemetry-" + RandomHex(8));
  double now_ = 100;
};

}  // namespace trainbench::telemetry
