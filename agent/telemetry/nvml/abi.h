#pragma once

// The part of NVML's stable C interface that we use, so that building needs no CUDA toolkit.
// tests/e2e/test_nvml_abi.py holds all of it against NVIDIA's header.
namespace trainbench::telemetry::nvml_abi {

inline constexpr int kSuccess = 0;
inline constexpr int kInvalidArgument = 2;
inline constexpr int kNotSupported = 3;
inline constexpr int kNoPermission = 4;
inline constexpr int kNotFound = 6;
inline constexpr int kInsufficientSize = 7;
inline constexpr int kTimeout = 10;
inline constexpr int kFunctionNotFound = 13;
inline constexpr int kGpuIsLost = 15;

inline constexpr int kEnabled = 1;
inline constexpr int kSmClock = 1;
inline constexpr int kDieTemperature = 0;
inline constexpr int kComputeState = 2;
inline constexpr int kPassThrough = 1;
inline constexpr int kVirtualGpu = 2;

inline constexpr int kCorrected = 0;
inline constexpr int kUncorrected = 1;
inline constexpr int kSinceDriverLoad = 0;
inline constexpr int kRetiredForSingleBits = 0;
inline constexpr int kRetiredForDoubleBit = 1;
inline constexpr unsigned long long kXidEvent = 8;

inline constexpr unsigned kMostLinks = 18;
inline constexpr int kLinkToSwitch = 2;
inline constexpr int kLinkReplays = 0;
inline constexpr int kLinkRecoveries = 1;
inline constexpr int kLinkFlitErrors = 2;
inline constexpr int kLinkDataErrors = 3;
inline constexpr unsigned kFieldLinkReplays = 161;
inline constexpr unsigned kFieldLinkRecoveries = 162;
inline constexpr unsigned kFieldLinkCrcErrors = 163;
inline constexpr unsigned kFieldLink5BadPackets = 208;
inline constexpr unsigned kFieldLink5Recoveries = 215;
inline constexpr int kUnsignedInt = 1;

struct Memory {
  unsigned long long total, free, used;
};

struct Utilization {
  unsigned gpu, memory;
};

struct ProcessInfo {
  unsigned pid;
  unsigned long long memory;
  unsigned gpu_instance, compute_instance;
};

struct ProcessSample {
  unsigned pid;
  unsigned long long microseconds;
  unsigned sm, memory, encoder, decoder;
};

struct PciInfo {
  char legacy_bus_id[16];
  unsigned domain, bus, device, device_id, subsystem_id;
  char bus_id[32];
};

struct ChipToChip {
  unsigned enabled;
};

struct Event {
  void* device;
  unsigned long long type, data;
  unsigned gpu_instance, compute_instance;
};

struct FieldValue {
  unsigned field, scope;
  long long microseconds, latency;
  int type, status;
  unsigned long long value;  // Only its low half is set if the type is kUnsignedInt.
};

// Nothing defines these. They only give their types to the calls through NVML().
int nvmlInit_v2();
int nvmlShutdown();
const char* nvmlErrorString(int status);
int nvmlSystemGetDriverVersion(char* text, unsigned size);
int nvmlDeviceGetCount_v2(unsigned* count);
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void** device);
int nvmlDeviceGetHandleByUUID(const char* uuid, void** device);
int nvmlDeviceGetUUID(void* device, char* text, unsigned size);
int nvmlDeviceGetName(void* device, char* text, unsigned size);
int nvmlDeviceGetSerial(void* device, char* text, unsigned size);
int nvmlDeviceGetVbiosVersion(void* device, char* text, unsigned size);
int nvmlDeviceGetPciInfo_v3(void* device, PciInfo* pci);
int nvmlDeviceGetVirtualizationMode(void* device, int* mode);

int nvmlDeviceGetMigMode(void* device, unsigned* current, unsigned* pending);
int nvmlDeviceGetMaxMigDeviceCount(void* device, unsigned* count);
int nvmlDeviceGetMigDeviceHandleByIndex(void* device, unsigned place, void** instance);
int nvmlDeviceGetDeviceHandleFromMigDeviceHandle(void* instance, void** device);

int nvmlDeviceGetMemoryInfo(void* device, Memory* memory);
int nvmlDeviceGetUtilizationRates(void* device, Utilization* percent);
int nvmlDeviceGetPowerUsage(void* device, unsigned* milliwatts);
int nvmlDeviceGetClockInfo(void* device, int clock, unsigned* megahertz);
int nvmlDeviceGetTemperature(void* device, int sensor, unsigned* celsius);
int nvmlDeviceGetPerformanceState(void* device, int* state);
int nvmlDeviceGetCurrentClocksEventReasons(void* device, unsigned long long* reasons);
int nvmlDeviceGetCurrentClocksThrottleReasons(void* device, unsigned long long* reasons);
int nvmlDeviceGetTotalEnergyConsumption(void* device, unsigned long long* millijoules);
int nvmlDeviceGetComputeRunningProcesses_v3(void* device, unsigned* count, ProcessInfo* list);
int nvmlDeviceGetProcessUtilization(void* device, ProcessSample* samples, unsigned* count,
                                    unsigned long long since);

int nvmlDeviceGetEccMode(void* device, int* current, int* pending);
int nvmlDeviceGetDefaultEccMode(void* device, int* mode);
int nvmlDeviceGetTotalEccErrors(void* device, int kind, int period, unsigned long long* count);
int nvmlDeviceGetRemappedRows(void* device, unsigned* corrected, unsigned* uncorrected,
                              unsigned* pending, unsigned* failed);
int nvmlDeviceGetRetiredPages(void* device, int cause, unsigned* count,
                              unsigned long long* addresses);
int nvmlDeviceGetRetiredPagesPendingStatus(void* device, int* pending);

int nvmlDeviceGetC2cModeInfoV(void* device, ChipToChip* mode);
int nvmlDeviceGetMaxPcieLinkGeneration(void* device, unsigned* generation);
int nvmlDeviceGetMaxPcieLinkWidth(void* device, unsigned* lanes);
int nvmlDeviceGetCurrPcieLinkGeneration(void* device, unsigned* generation);
int nvmlDeviceGetCurrPcieLinkWidth(void* device, unsigned* lanes);
int nvmlDeviceGetPcieReplayCounter(void* device, unsigned* count);

int nvmlDeviceGetNvLinkState(void* device, unsigned link, int* active);
int nvmlDeviceGetNvLinkRemoteDeviceType(void* device, unsigned link, int* type);
int nvmlDeviceGetNvLinkErrorCounter(void* device, unsigned link, int counter,
                                    unsigned long long* count);
int nvmlDeviceGetFieldValues(void* device, int count, FieldValue* values);

int nvmlEventSetCreate(void** set);
int nvmlDeviceRegisterEvents(void* device, unsigned long long types, void* set);
int nvmlEventSetWait_v2(void* set, Event* event, unsigned milliseconds);
int nvmlEventSetFree(void* set);

}  // namespace trainbench::telemetry::nvml_abi
