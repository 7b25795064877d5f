// A stand-in for libnvidia-ml.so.1 that gives an H100's readings under load.
//
// Every call looks for its settings, words of the form KEY=VALUE, in the file that FAKE_NVML_FILE
// names and then in the variable FAKE_NVML. KEY.N applies to GPU N alone.
//   gpus=1  util=100  clock=1275  throttle=4  temperature=58  power_mw=694668
//   energy_mj   the counter; by default it follows the clock at power_mw
//   host=0      part of each UUID, to tell nodes apart
//   model=100   the number in its name
//   mig=0       1 divides it into two MIG instances, and 2 into none
//   processes   set to 1 to let it list the processes on a GPU, which are:
//   other=0     the id of a foreign process, and other_util=100 its use (-1: NVML cannot tell)
//   own=0       the id of a further one, which always computes
//   init_error, error, energy_error, util_error    a status to fail with; `error` fails every call
//                                                  on a GPU (4: no permission, 15: lost)
// GPU N is GPU-0000000N-0000-0000-0000-<host, 12 digits>, on PCI bus N + 1, and its instances are
// MIG-0000000N-0 and -1. Under the name libcuda.so.1, it lists the GPUs in reverse.
// fake_nvml_health.cc has the settings that plant faults.

#include "tests/unit/telemetry/fake_nvml.h"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <string>

namespace fake_nvml {

long long Setting(const std::string& key, long long fallback) {
  std::stringstream words;
  if (const char* file = std::getenv("FAKE_NVML_FILE")) {
    for (std::ifstream in(file); in.peek() != EOF;) words.put(static_cast<char>(in.get()));
  }
  if (const char* variable = std::getenv("FAKE_NVML")) words << ' ' << variable;
  for (std::string word; words >> word;) {
    if (word.starts_with(key + "=")) return std::stoll(word.substr(key.size() + 1), nullptr, 0);
  }
  return fallback;
}

long long Setting(const Device* device, const std::string& key, long long fallback) {
  return Setting(key + "." + std::to_string(device->index), Setting(key, fallback));
}

}  // namespace fake_nvml

using namespace fake_nvml;

namespace {

constexpr unsigned kMostGpus = 16;
Device devices[kMostGpus];
Device instances[kMostGpus][2];

constexpr long long kPowerMilliwatts = 694'668;

}  // namespace

extern "C" {

int nvmlInit_v2() { return static_cast<int>(Setting("init_error", nvml::kSuccess)); }

int nvmlShutdown() { return nvml::kSuccess; }

const char* nvmlErrorString(int status) {
  switch (status) {
    case nvml::kNotSupported:
      return "Not Supported";
    case nvml::kNoPermission:
      return "Insufficient Permissions";
    case nvml::kNotFound:
      return "Not Found";
    case 9:
      return "Driver Not Loaded";
    case 15:
      return "GPU is lost";
    case 18:
      return "Driver/library version mismatch";
    default:
      return "Unknown Error";
  }
}

int nvmlSystemGetDriverVersion(char* text, unsigned size) {
  std::snprintf(text, size, "580.65.06");
  return nvml::kSuccess;
}

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = static_cast<unsigned>(std::min<long long>(Setting("gpus", 1), kMostGpus));
  return nvml::kSuccess;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device** device) {
  unsigned count = 0;
  nvmlDeviceGetCount_v2(&count);
  if (index >= count) return nvml::kNotFound;
  devices[index].index = index;
  *device = &devices[index];
  return Status(*device);
}

int nvmlDeviceGetMigMode(Device* device, unsigned* current, unsigned* pending) {
  *current = *pending = Setting(device, "mig", 0) > 0;
  return device->instance < 0 ? nvml::kSuccess : nvml::kNotSupported;
}

int nvmlDeviceGetMaxMigDeviceCount(Device* /*device*/, unsigned* count) {
  *count = 7;
  return nvml::kSuccess;
}

int nvmlDeviceGetMigDeviceHandleByIndex(Device* device, unsigned place, Device** instance) {
  if (Setting(device, "mig", 0) != 1 || place >= 2) return nvml::kNotFound;
  *instance = &(instances[device->index][place] = {device->index, static_cast<int>(place)});
  return nvml::kSuccess;
}

int nvmlDeviceGetDeviceHandleFromMigDeviceHandle(Device* instance, Device** device) {
  if (instance->instance < 0) return nvml::kNotSupported;
  return nvmlDeviceGetHandleByIndex_v2(instance->index, device);
}

int nvmlDeviceGetHandleByUUID(const char* uuid, Device** device) {
  if (std::string(uuid).starts_with("MIG-")) {
    Device whole{static_cast<unsigned>(std::stoul(uuid + 4))};
    return nvmlDeviceGetMigDeviceHandleByIndex(&whole, std::stoul(uuid + 13), device);
  }
  if (!std::string(uuid).starts_with("GPU-")) return nvml::kNotFound;
  return nvmlDeviceGetHandleByIndex_v2(std::strtoul(uuid + 4, nullptr, 10), device);
}

int nvmlDeviceGetUUID(Device* device, char* text, unsigned size) {
  std::snprintf(text, size, "GPU-%08u-0000-0000-0000-%012lld", device->index, Setting("host", 0));
  if (device->instance >= 0)
    std::snprintf(text, size, "MIG-%08u-%d", device->index, device->instance);
  return Status(device);
}

int nvmlDeviceGetName(Device* device, char* text, unsigned size) {
  std::snprintf(text, size, "NVIDIA H%lld 80GB HBM3%s", Setting(device, "model", 100),
                device->instance < 0 ? "" : " MIG 3g.40gb");
  return Status(device);
}

int nvmlDeviceGetPciInfo_v3(Device* device, nvml::PciInfo* pci) {
  *pci = {.bus = device->index + 1};
  return Status(device);
}

int nvmlDeviceGetMemoryInfo(Device* device, nvml::Memory* memory) {
  *memory = {.total = 85'520'809'984, .used = 1'529'675'776};
  memory->free = memory->total - memory->used;
  return Status(device);
}

int nvmlDeviceGetUtilizationRates(Device* device, nvml::Utilization* percent) {
  percent->memory = 30;
  return Answer(device, "util", 100, &percent->gpu);
}

int nvmlDeviceGetComputeRunningProcesses_v3(Device* device, unsigned* count,
                                            nvml::ProcessInfo* list) {
  if (Setting(device, "processes", 0) == 0) return nvml::kNotSupported;
  *count = 0;
  for (const char* key : {"other", "own"}) {
    if (const unsigned pid = Setting(device, key, 0)) list[(*count)++] = {pid};
  }
  return Status(device);
}

int nvmlDeviceGetProcessUtilization(Device* device, nvml::ProcessSample* samples, unsigned* count,
                                    unsigned long long /*since*/) {
  const long long use = Setting(device, "other_util", 100);
  if (use < 0) return nvml::kNotSupported;
  *count = 0;
  for (const auto& [key, percent] : {std::pair{"other", use}, {"own", 100}}) {
    const unsigned pid = Setting(device, key, 0);
    if (pid != 0 && percent > 0)
      samples[(*count)++] = {.pid = pid, .sm = static_cast<unsigned>(percent)};
  }
  return *count > 0 ? nvml::kSuccess : nvml::kNotFound;
}

int nvmlDeviceGetPowerUsage(Device* device, unsigned* milliwatts) {
  return Answer(device, "power_mw", kPowerMilliwatts, milliwatts);
}

int nvmlDeviceGetClockInfo(Device* device, int clock, unsigned* megahertz) {
  return clock == nvml::kSmClock ? Answer(device, "clock", 1275, megahertz) : nvml::kNotSupported;
}

int nvmlDeviceGetTemperature(Device* device, int /*sensor*/, unsigned* celsius) {
  return Answer(device, "temperature", 58, celsius);
}

int nvmlDeviceGetCurrentClocksEventReasons(Device* device, unsigned long long* reasons) {
  return Answer(device, "throttle", 4, reasons);
}

int nvmlDeviceGetTotalEnergyConsumption(Device* device, unsigned long long* millijoules) {
  const std::chrono::duration<double> uptime = std::chrono::steady_clock::now().time_since_epoch();
  const double drawn = uptime.count() * Setting(device, "power_mw", kPowerMilliwatts);
  *millijoules = Setting(device, "energy_mj", static_cast<long long>(drawn));
  return Status(device, "energy_error");
}

int cuInit(unsigned /*flags*/) { return nvml::kSuccess; }

int cuDeviceGet(int* device, int place) {
  const int count = static_cast<int>(Setting("gpus", 1));
  *device = count - 1 - place;
  return place < count ? nvml::kSuccess : nvml::kNotFound;
}

int cuDeviceGetUuid(unsigned char* uuid, int device) {
  std::fill_n(uuid, 16, 0);
  uuid[3] = device;
  return nvml::kSuccess;
}

}  // extern "C"
