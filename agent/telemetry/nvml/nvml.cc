#include "agent/telemetry/nvml/nvml.h"

#include <algorithm>
#include <array>
#include <boost/uuid/uuid_io.hpp>
#include <chrono>
#include <cstdio>

#include "agent/telemetry/firmware.h"
#include "agent/telemetry/kernel_files.h"
#include "agent/telemetry/nvml/inspectors.h"
#include "common/base/files.h"
#include "common/base/text.h"

namespace trainbench::telemetry {
namespace {

using nvml_abi::kSuccess;
using Gpus = std::vector<Reading<v1::Gpu>>;

constexpr unsigned kTextSize = 96;
using Text = std::array<char, kTextSize>;

// Returns the UUIDs of the GPUs that CUDA would show this process, in its order, or none if its
// driver does not say. Loading that driver takes time and memory.
Words GpusInCudasOrder() {
  const Library cuda("libcuda.so.1");
  constexpr Symbol<int(unsigned)> kInit{"cuInit"};
  constexpr Symbol<int(int*, int)> kGetDevice{"cuDeviceGet"};
  constexpr Symbol<int(void*, int)> kGetUuid{"cuDeviceGetUuid"};
  if (cuda(kInit, 0) != kSuccess) return {};
  Words uuids;
  for (int index = 0, device = 0; cuda(kGetDevice, &device, index) == kSuccess; ++index) {
    boost::uuids::uuid uuid{};
    if (cuda(kGetUuid, uuid.begin(), device) != kSuccess) return {};
    uuids.push_back("GPU-" + to_string(uuid));
  }
  return uuids;
}

// CUDA counts from the fastest GPU, and NVML and Slurm by PCI address. Among equals, both agree.
bool CudaCountsOtherwise(const Gpus& all) {
  const auto is_whole = [](const auto& gpu) {
    return gpu.value && gpu.value->uuid().starts_with("GPU-");
  };
  const auto differs = [&](const auto& gpu) { return gpu.value->name() != all[0].value->name(); };
  return !Environment("SLURM_JOB_ID") && Environment("CUDA_DEVICE_ORDER") != "PCI_BUS_ID" &&
         std::ranges::all_of(all, is_whole) && std::ranges::any_of(all, differs);
}

bool SeemsToHaveGpu(const std::filesystem::path& root) {
  return ReadFile(root / "proc/driver/nvidia/version") ||
         std::ranges::any_of(ListFolder(root / "sys/bus/pci/devices"), [](const auto& slot) {
           return ReadTrimmed(slot / "vendor") == "0x10de" &&
                  ReadTrimmed(slot / "class").starts_with("0x03");
         });
}

// This is the form of Linux and hwloc. NVML's own has a longer domain.
std::string PciAddress(const NvmlDevice& gpu) {
  nvml_abi::PciInfo pci{};
  if (gpu(NVML(nvmlDeviceGetPciInfo_v3), &pci) != kSuccess) return "";
  Text address{};
  std::snprintf(address.data(), kTextSize, "%04x:%02x:%02x.0", pci.domain, pci.bus, pci.device);
  return address.data();
}

class Nvml final : public GpuMonitor {
 public:
  explicit Nvml(std::filesystem::path root)
      : root_(std::move(root)),
        nvml_(Environment("TRAINBENCH_NVML").value_or("libnvidia-ml.so.1")) {
    if (!nvml_.Loaded()) {
      problem_ = Concat("cannot load NVML: ", dlerror(),
                        "; install the NVIDIA driver, or put its libraries on LD_LIBRARY_PATH");
    } else if (const int status = nvml_(NVML(nvmlInit_v2)); status != kSuccess) {
      problem_ = Explain(status) + "; check that nvidia-smi works on this node";
    }
  }
  ~Nvml() override {
    if (problem_.empty()) nvml_(NVML(nvmlShutdown));
  }

  void AddGpus(v1::Node& node) const override {
    const std::optional<Words> visible = CudaVisibleDevices();
    if (visible ? visible->empty() : Environment("SLURM_JOB_ID").has_value()) return;
    if (!problem_.empty()) {
      if (SeemsToHaveGpu(root_)) node.set_gpu_problem(problem_);
      return;
    }
    Text version{};
    nvml_(NVML(nvmlSystemGetDriverVersion), version.data(), kTextSize);
    node.set_driver_version(version.data());
    for (const auto& [gpu, problem] : VisibleGpus(visible)) {
      // NCCL refuses two ranks on one GPU, even in two of its MIG instances.
      const auto is_same = [&gpu = gpu](const v1::Gpu& other) {
        return other.uuid() == gpu->uuid() ||
               (gpu->uuid().starts_with("MIG-") && other.pci_address() == gpu->pci_address());
      };
      if (!gpu) node.set_gpu_problem(problem + "; see what nvidia-smi -L lists on this node");
      if (gpu && std::ranges::none_of(node.gpus(), is_same)) *node.add_gpus() = *gpu;
    }
    std::set<std::string> versions;
    for (const v1::Gpu& gpu : node.gpus())
      versions.insert(WholeGpu(gpu.uuid()).Text(NVML(nvmlDeviceGetVbiosVersion)));
    SetFirmware("vbios", versions, node);
  }

  Reading<double> Utilisation(const std::string& uuid) const override {
    nvml_abi::Utilization percent{};
    const int status = Query(NVML(nvmlDeviceGetUtilizationRates), uuid, &percent);
    if (status != kSuccess) return {.problem = Explain(status)};
    return {.value = percent.gpu / 100.0};
  }

  void AddSensors(const std::string& uuid, v1::Telemetry& sample) const override {
    void* device = nullptr;
    if (FindDevice(uuid, device) != kSuccess) return;
    const auto read = [&](auto function, auto... arguments) {
      return nvml_(function, device, arguments...) == kSuccess;
    };
    nvml_abi::Memory memory{};
    unsigned value = 0;
    unsigned long long reasons = 0;
    if (read(NVML(nvmlDeviceGetMemoryInfo), &memory)) sample.set_gpu_memory_bytes(memory.used);
    if (read(NVML(nvmlDeviceGetPowerUsage), &value)) sample.set_gpu_power_w(value / 1e3);
    if (read(NVML(nvmlDeviceGetClockInfo), nvml_abi::kSmClock, &value))
      sample.set_gpu_clock_mhz(value);
    if (read(NVML(nvmlDeviceGetTemperature), nvml_abi::kDieTemperature, &value)) {
      sample.set_gpu_temperature_c(value);
    }
    // Drivers before 535 know only the second name.
    if (read(NVML(nvmlDeviceGetCurrentClocksEventReasons), &reasons) ||
        read(NVML(nvmlDeviceGetCurrentClocksThrottleReasons), &reasons)) {
      sample.set_gpu_throttle_reasons(reasons);
    }
  }

  std::optional<std::vector<GpuProcess>> Processes(const std::string& uuid) const override {
    constexpr unsigned kMost = 1024;
    std::vector<nvml_abi::ProcessInfo> listed(kMost);
    unsigned count = kMost;
    if (Query(NVML(nvmlDeviceGetComputeRunningProcesses_v3), uuid, &count, listed.data()) !=
        kSuccess) {
      return std::nullopt;
    }
    listed.resize(count);

    const auto a_second_ago = std::chrono::system_clock::now() - std::chrono::seconds(1);
    const unsigned long long since = a_second_ago.time_since_epoch() / std::chrono::microseconds(1);
    std::vector<nvml_abi::ProcessSample> samples(kMost);
    count = kMost;
    const int status =
        Query(NVML(nvmlDeviceGetProcessUtilization), uuid, samples.data(), &count, since);
    samples.resize(status == kSuccess ? count : 0);

    std::vector<GpuProcess> processes;
    for (const nvml_abi::ProcessInfo& info : listed) {
      // MPS's server is always there, and the work of all its clients is booked to it.
      const std::string facts = ReadTrimmed(root_ / "proc" / Concat(info.pid) / "status");
      if (Field(facts, "Name").starts_with("nvidia-cuda-mps")) continue;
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

  Reading<double> EnergyJoules(const std::string& uuid) const override {
    unsigned long long millijoules = 0;
    const int status = Query(NVML(nvmlDeviceGetTotalEnergyConsumption), uuid, &millijoules);
    if (status != kSuccess) return {.problem = Explain(status)};
    return {.value = millijoules / 1e3};
  }

  Inspectors Inspect(const std::string& uuid) const override {
    const NvmlDevice gpu = WholeGpu(uuid);
    Inspectors all;
    all.push_back(InspectXids(gpu, uuid));  // The first, so that it listens soonest.
    all.push_back(InspectEcc(gpu, uuid));
    all.push_back(InspectRemappedRows(gpu, uuid));
    all.push_back(InspectPcie(gpu, uuid, root_ / "sys/bus/pci/devices" / PciAddress(gpu) / ".."));
    all.push_back(InspectNvLink(gpu, uuid));
    return all;
  }

 private:
  NvmlDevice WholeGpu(const std::string& uuid) const {
    NvmlDevice gpu{nvml_};
    gpu.status = FindDevice(uuid, gpu.handle);
    return gpu.Whole();
  }

  int FindDevice(const std::string& uuid, void*& device) const {
    if (!problem_.empty()) return nvml_abi::kNotFound;
    return nvml_(NVML(nvmlDeviceGetHandleByUUID), uuid.c_str(), &device);
  }

  // Calls a function whose first parameter is a device.
  template <typename Signature, typename... Arguments>
  int Query(Symbol<Signature> function, const std::string& uuid, Arguments... arguments) const {
    void* device = nullptr;
    const int status = FindDevice(uuid, device);
    return status == kSuccess ? nvml_(function, device, arguments...) : status;
  }

  std::string Explain(int status) const {
    if (!problem_.empty()) return "NVML is not available";
    return ExplainStatus(nvml_, status);
  }

  // A MIG instance gets the PCI address and serial number of the GPU that it is part of.
  Reading<v1::Gpu> Describe(void* device) const {
    Text uuid{}, name{};
    int status = nvml_(NVML(nvmlDeviceGetUUID), device, uuid.data(), kTextSize);
    if (status == kSuccess) status = nvml_(NVML(nvmlDeviceGetName), device, name.data(), kTextSize);
    if (status != kSuccess) return {.problem = Explain(status)};
    v1::Gpu gpu;
    gpu.set_uuid(uuid.data());
    gpu.set_name(name.data());
    if (nvml_abi::Memory memory{};
        nvml_(NVML(nvmlDeviceGetMemoryInfo), device, &memory) == kSuccess) {
      gpu.set_memory_bytes(memory.total);
    }
    const NvmlDevice whole = NvmlDevice{nvml_, device}.Whole();
    gpu.set_pci_address(PciAddress(whole));
    gpu.set_serial(whole.Text(NVML(nvmlDeviceGetSerial)));
    return {.value = gpu};
  }

  // A CUDA process sees one instance of a divided GPU, and never the whole. `status` is that of the
  // call which found the device.
  Reading<v1::Gpu> DescribeUsablePart(int status, void* device) const {
    if (status != kSuccess) return {.problem = Explain(status)};
    if (!NvmlDevice{nvml_, device}.IsDivided()) return Describe(device);
    unsigned places = 0;
    nvml_(NVML(nvmlDeviceGetMaxMigDeviceCount), device, &places);
    for (unsigned place = 0; place < places; ++place) {
      void* instance = nullptr;
      if (nvml_(NVML(nvmlDeviceGetMigDeviceHandleByIndex), device, place, &instance) == kSuccess) {
        return Describe(instance);
      }
    }
    return {.problem = "a GPU is in MIG mode, and has no instance that may be used"};
  }

  // Returns the GPUs that this process may open, in PCI order. A broken one keeps its place.
  Gpus AllGpus() const {
    unsigned count = 0;
    if (const int status = nvml_(NVML(nvmlDeviceGetCount_v2), &count); status != kSuccess) {
      return {{.problem = Explain(status)}};
    }
    Gpus gpus;
    for (unsigned index = 0; index < count; ++index) {
      void* device = nullptr;
      const int status = nvml_(NVML(nvmlDeviceGetHandleByIndex_v2), index, &device);
      // CUDA does not count a GPU that belongs to another job.
      if (status != nvml_abi::kNoPermission) gpus.push_back(DescribeUsablePart(status, device));
    }
    return gpus;
  }

  // `entry` is an index, a UUID or the start of one.
  Reading<v1::Gpu> FindGpu(const Gpus& all, const std::string& entry) const {
    if (const auto index = ParseNumber<size_t>(entry); index && *index < all.size()) {
      return all[*index];
    }
    const auto matches = [&](const auto& gpu) {
      return entry.starts_with("GPU-") && gpu.value && gpu.value->uuid().starts_with(entry);
    };
    if (std::ranges::count_if(all, matches) == 1) return *std::ranges::find_if(all, matches);
    void* device = nullptr;  // The entry may name a divided GPU, or any of its instances.
    const int status = FindDevice(entry, device);
    Reading<v1::Gpu> part = DescribeUsablePart(status, device);
    if (part.value || entry.starts_with("MIG-")) return part;
    return {.problem = Concat("CUDA_VISIBLE_DEVICES names '", ValidUtf8(entry),
                              "', which is not one of the ", all.size(), " GPUs here")};
  }

  // Returns the GPUs that a CUDA process would see, in its order.
  Gpus VisibleGpus(const std::optional<Words>& visible) const {
    const Gpus all = AllGpus();
    Gpus chosen = visible ? Gpus() : all;
    for (const std::string& entry : visible.value_or(Words())) {
      if (entry.empty()) break;
      chosen.push_back(FindGpu(all, std::string(Trim(entry))));
      if (!chosen.back().value) break;  // CUDA also stops at the first entry that it cannot use.
    }
    const Words order = CudaCountsOtherwise(all) ? GpusInCudasOrder() : Words();
    for (size_t i = 0; i < order.size() && order.size() == chosen.size(); ++i) {
      chosen[i] = FindGpu(all, order[i]);
    }
    return chosen;
  }

  std::filesystem::path root_;
  Library nvml_;
  std::string problem_;  // It says why NVML cannot be used, and is empty if it can.
};

}  // namespace

std::shared_ptr<GpuMonitor> OpenNvml(const std::filesystem::path& root) {
  return std::make_shared<Nvml>(root);
}

std::optional<Words> CudaVisibleDevices() {
  const char* variable = std::getenv("CUDA_VISIBLE_DEVICES");
  if (variable == nullptr) return std::nullopt;
  const std::string_view list = Trim(variable);
  return list.empty() || list.starts_with('-') || list == "NoDevFiles" ? Words() : Split(list, ',');
}

}  // namespace trainbench::telemetry
