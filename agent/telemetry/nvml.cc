#include "agent/telemetry/nvml.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>

#include "agent/telemetry/nvml_abi.h"
#include "common/base/error.h"

namespace trainbench::telemetry {
namespace {

using nvml_abi::kSuccess;

constexpr unsigned kTextSize = 96;
using Text = std::array<char, kTextSize>;

// The arguments' types must be exactly those of the library's declaration.
template <typename... Arguments>
int CallIn(void* library, const char* function, Arguments... arguments) {
  const auto call = reinterpret_cast<int (*)(Arguments...)>(dlsym(library, function));
  return call == nullptr ? nvml_abi::kFunctionNotFound : call(arguments...);
}

}  // namespace

template <typename... Arguments>
int Nvml::Call(const char* function, Arguments... arguments) const {
  return CallIn(library_, function, arguments...);
}

// The library is never unloaded, because the driver's threads may outlive nvmlShutdown.
Nvml::Nvml(const std::string& library) : library_(dlopen(library.c_str(), RTLD_LAZY | RTLD_LOCAL)) {
  if (library_ == nullptr) {
    throw Error(std::string("cannot load NVML: ") + dlerror(),
                "install the NVIDIA driver, or put its libraries on LD_LIBRARY_PATH");
  }
  if (const int status = Call("nvmlInit_v2"); status != kSuccess) {
    throw Error(Explain(status), "check that nvidia-smi works on this node");
  }
}

Nvml::~Nvml() { Call("nvmlShutdown"); }

std::string Nvml::Explain(int status) const {
  const auto text = reinterpret_cast<const char* (*)(int)>(dlsym(library_, "nvmlErrorString"));
  return "NVML reports: " + (text == nullptr ? "error " + std::to_string(status) : text(status));
}

std::string Nvml::DriverVersion() const {
  Text version{};
  Call("nvmlSystemGetDriverVersion", version.data(), kTextSize);
  return version.data();
}

Reading<GpuFacts> Nvml::Describe(void* device) const {
  Text uuid{};
  Text name{};
  int status = Call("nvmlDeviceGetUUID", device, uuid.data(), kTextSize);
  if (status == kSuccess) status = Call("nvmlDeviceGetName", device, name.data(), kTextSize);
  if (status != kSuccess) return {.problem = Explain(status)};
  GpuFacts facts{.uuid = uuid.data(), .name = name.data()};
  if (nvml_abi::Memory memory{}; Call("nvmlDeviceGetMemoryInfo", device, &memory) == kSuccess) {
    facts.memory_bytes = memory.total;
  }
  void* whole = nullptr;
  if (Call("nvmlDeviceGetDeviceHandleFromMigDeviceHandle", device, &whole) != kSuccess)
    whole = device;
  if (nvml_abi::PciInfo pci{}; Call("nvmlDeviceGetPciInfo_v3", whole, &pci) == kSuccess) {
    Text address{};  // As Linux and hwloc write it; NVML's own text has a longer domain.
    std::snprintf(address.data(), kTextSize, "%04x:%02x:%02x.0", pci.domain, pci.bus, pci.device);
    facts.pci_address = address.data();
  }
  return {.value = facts};
}

// A CUDA process sees one instance of a divided GPU, and never the whole.
Reading<GpuFacts> Nvml::DescribeUsablePart(void* device) const {
  unsigned divided = 0, pending = 0, places = 0;
  if (Call("nvmlDeviceGetMigMode", device, &divided, &pending) != kSuccess || divided == 0) {
    return Describe(device);
  }
  Call("nvmlDeviceGetMaxMigDeviceCount", device, &places);
  for (unsigned place = 0; place < places; ++place) {
    void* instance = nullptr;
    if (Call("nvmlDeviceGetMigDeviceHandleByIndex", device, place, &instance) == kSuccess) {
      return Describe(instance);
    }
  }
  return {.problem = "a GPU is in MIG mode, and has no instance that may be used"};
}

std::vector<Reading<GpuFacts>> Nvml::Gpus() const {
  unsigned count = 0;
  if (const int status = Call("nvmlDeviceGetCount_v2", &count); status != kSuccess) {
    return {{.problem = Explain(status)}};
  }
  std::vector<Reading<GpuFacts>> gpus;
  for (unsigned index = 0; index < count; ++index) {
    void* device = nullptr;
    const int status = Call("nvmlDeviceGetHandleByIndex_v2", index, &device);
    if (status == nvml_abi::kNoPermission) continue;  // Another job's: CUDA does not count it.
    gpus.push_back(status == kSuccess ? DescribeUsablePart(device)
                                      : Reading<GpuFacts>{.problem = Explain(status)});
  }
  return gpus;
}

Reading<GpuFacts> Nvml::Gpu(const std::string& uuid) const {
  void* device = nullptr;
  const int status = Call("nvmlDeviceGetHandleByUUID", uuid.c_str(), &device);
  if (status != kSuccess) return {.problem = Explain(status)};
  return DescribeUsablePart(device);
}

GpuState Nvml::State(const std::string& uuid) const {
  void* device = nullptr;
  int status = Call("nvmlDeviceGetHandleByUUID", uuid.c_str(), &device);
  if (status != kSuccess) return {.utilisation = {.problem = Explain(status)}};

  GpuState state;
  nvml_abi::Utilization percent{};
  status = Call("nvmlDeviceGetUtilizationRates", device, &percent);
  if (status == kSuccess) {
    state.utilisation.value = percent.gpu / 100.0;
  } else {
    state.utilisation.problem = Explain(status);
  }
  if (nvml_abi::Memory memory{}; Call("nvmlDeviceGetMemoryInfo", device, &memory) == kSuccess) {
    state.memory_bytes = memory.used;
  }
  unsigned value = 0;
  if (Call("nvmlDeviceGetPowerUsage", device, &value) == kSuccess) state.power_w = value / 1e3;
  if (Call("nvmlDeviceGetClockInfo", device, nvml_abi::kSmClock, &value) == kSuccess) {
    state.clock_mhz = value;
  }
  if (Call("nvmlDeviceGetTemperature", device, nvml_abi::kDieTemperature, &value) == kSuccess) {
    state.temperature_c = value;
  }
  // Drivers before 535 know only the second name.
  unsigned long long reasons = 0;
  if (Call("nvmlDeviceGetCurrentClocksEventReasons", device, &reasons) == kSuccess ||
      Call("nvmlDeviceGetCurrentClocksThrottleReasons", device, &reasons) == kSuccess) {
    state.throttle_reasons = reasons;
  }
  return state;
}

std::optional<std::vector<GpuProcess>> Nvml::Processes(const std::string& uuid) const {
  constexpr unsigned kMost = 1024;
  void* device = nullptr;
  std::vector<nvml_abi::ProcessInfo> listed(kMost);
  unsigned count = kMost;
  if (Call("nvmlDeviceGetHandleByUUID", uuid.c_str(), &device) != kSuccess ||
      Call("nvmlDeviceGetComputeRunningProcesses_v3", device, &count, listed.data()) != kSuccess) {
    return std::nullopt;
  }
  listed.resize(count);

  using std::chrono::microseconds;
  const auto a_second_ago = std::chrono::system_clock::now() - std::chrono::seconds(1);
  const unsigned long long since =
      std::chrono::duration_cast<microseconds>(a_second_ago.time_since_epoch()).count();
  std::vector<nvml_abi::ProcessSample> samples(kMost);
  count = kMost;
  const int status = Call("nvmlDeviceGetProcessUtilization", device, samples.data(), &count, since);
  samples.resize(status == kSuccess ? count : 0);

  std::vector<GpuProcess> processes;
  for (const nvml_abi::ProcessInfo& info : listed) {
    GpuProcess& process = processes.emplace_back(GpuProcess{info.pid});
    // There are samples only of processes that computed.
    if (status == kSuccess || status == nvml_abi::kNotFound) process.utilisation = 0;
    for (const nvml_abi::ProcessSample& sample : samples) {
      if (sample.pid == info.pid)
        process.utilisation = std::max(*process.utilisation, sample.sm / 100.0);
    }
  }
  return processes;
}

Reading<double> Nvml::EnergyJoules(const std::string& uuid) const {
  void* device = nullptr;
  unsigned long long millijoules = 0;
  int status = Call("nvmlDeviceGetHandleByUUID", uuid.c_str(), &device);
  if (status == kSuccess)
    status = Call("nvmlDeviceGetTotalEnergyConsumption", device, &millijoules);
  if (status != kSuccess) return {.problem = Explain(status)};
  return {.value = millijoules / 1e3};
}

std::vector<std::string> GpusInCudasOrder() {
  void* library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL);
  if (library == nullptr || CallIn(library, "cuInit", 0U) != kSuccess) return {};
  std::vector<std::string> uuids;
  int device = 0;
  for (int index = 0; CallIn(library, "cuDeviceGet", &device, index) == kSuccess; ++index) {
    std::array<unsigned char, 16> bytes{};
    if (CallIn(library, "cuDeviceGetUuid", bytes.data(), device) != kSuccess) return {};
    std::string& uuid = uuids.emplace_back("GPU");
    for (size_t i = 0; i < bytes.size(); ++i) {
      if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) uuid += '-';
      uuid += {"0123456789abcdef"[bytes[i] >> 4], "0123456789abcdef"[bytes[i] & 15]};
    }
  }
  return uuids;
}

}  // namespace trainbench::telemetry
