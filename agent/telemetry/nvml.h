#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "agent/telemetry/reading.h"

namespace trainbench::telemetry {

struct GpuFacts {
  std::string uuid;
  std::string name;
  uint64_t memory_bytes = 0;
  std::string pci_address;  // Of a MIG instance, that of the GPU that it is part of.
};

struct GpuProcess {
  // NVML may number it as the host does, and not as our container.
  uint32_t pid = 0;
  // The share of the last second in which it computed. Absent where NVML cannot tell, as under MIG.
  std::optional<double> utilisation;
};

struct GpuState {
  Reading<double> utilisation;  // A fraction.
  std::optional<uint64_t> memory_bytes;
  std::optional<double> power_w;
  std::optional<uint32_t> clock_mhz;
  std::optional<uint32_t> temperature_c;
  std::optional<uint64_t> throttle_reasons;
};

// NVIDIA's management library, loaded at run time so that one agent serves nodes with and without
// a driver. Calls block. Thread-safe.
class Nvml {
 public:
  // Throws Error if the library is missing or finds no working driver.
  explicit Nvml(const std::string& library);
  Nvml(const Nvml&) = delete;
  Nvml& operator=(const Nvml&) = delete;
  ~Nvml();

  std::string DriverVersion() const;
  // The GPUs that this process may open, in PCI order; a broken one keeps its place. One that is
  // divided by MIG stands for its first instance.
  std::vector<Reading<GpuFacts>> Gpus() const;
  // Likewise, and it also finds any MIG instance.
  Reading<GpuFacts> Gpu(const std::string& uuid) const;

  GpuState State(const std::string& uuid) const;
  // Those that have a CUDA context on it. Nothing if NVML cannot list them.
  std::optional<std::vector<GpuProcess>> Processes(const std::string& uuid) const;
  // Since the driver was loaded. Takes up to 10 ms, too long to do every second.
  Reading<double> EnergyJoules(const std::string& uuid) const;

 private:
  template <typename... Arguments>
  int Call(const char* function, Arguments... arguments) const;
  std::string Explain(int status) const;
  Reading<GpuFacts> Describe(void* device) const;
  Reading<GpuFacts> DescribeUsablePart(void* device) const;

  void* library_;
};

// The UUIDs of the GPUs that CUDA would show this process, in CUDA's order; none if its driver does
// not say. It loads that driver, which takes time and memory.
std::vector<std::string> GpusInCudasOrder();

}  // namespace trainbench::telemetry
