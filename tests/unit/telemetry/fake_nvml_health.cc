// The fake NVML's answers on a GPU's health. By default it is a sound H100 on an NVSwitch.
//
// Each KEY_error is a status with which that reading fails (3: the GPU lacks it). For a counter,
// marked *, KEY_growth adds so much with each reading.
//   vbios=1  virtualization=0 (1: passed through to a guest)  state=0 (8: idle)  c2c=0
//   ecc=1  ecc_default=1  *ecc_uncorrected=0  *ecc_corrected=0
//   rows=0  rows_pending=0  rows_failed=0; with rows_error=3, pages=0 and pages_pending=0
//   pcie_width=16  pcie_generation=5  pcie_max_width=16  pcie_max_generation=5  *pcie_replays=0
//   nvlinks=18  nvlinks_down=0 (so many of the last)  nvlink_switch=1
//   *nvlink_crc=0  *nvlink_recoveries=0   both of link 3
//   nvlink_version=4   2 answers no fields, and 5 has fields of its own
//   xid=0              each listener gets it once

#include <cstdio>
#include <map>

#include "tests/unit/telemetry/fake_nvml.h"

using namespace fake_nvml;

namespace {

constexpr unsigned kSickLink = 3;

template <typename Number>
int Count(const Device* device, const std::string& key, Number* out) {
  static std::map<std::pair<unsigned, std::string>, long long> grown;
  const long long growth = Setting(device, key + "_growth", 0);
  long long& sum = grown[{device->index, key}];
  const int status = Answer(device, key.c_str(), 0, out);
  if (growth == 0) sum = 0;
  *out += sum;
  sum += growth;
  return status;
}

int LinkCount(const Device* device, unsigned link, const std::string& key,
              unsigned long long* count) {
  *count = 0;
  return link == kSickLink ? Count(device, key, count) : Status(device, (key + "_error").c_str());
}

struct EventSet {
  Device* device = nullptr;
  long long delivered = 0;
};

}  // namespace

extern "C" {

int nvmlDeviceGetSerial(Device* device, char* text, unsigned size) {
  std::snprintf(text, size, "165%07lld%03u", Setting("host", 0), device->index);
  return device->instance < 0 ? Status(device, "serial_error") : nvml::kNotSupported;
}

int nvmlDeviceGetVbiosVersion(Device* device, char* text, unsigned size) {
  std::snprintf(text, size, "96.00.74.00.%02lld", Setting(device, "vbios", 1));
  return Status(device, "vbios_error");
}

int nvmlDeviceGetVirtualizationMode(Device* device, int* mode) {
  return Answer(device, "virtualization", 0, mode);
}

int nvmlDeviceGetPerformanceState(Device* device, int* state) {
  return Answer(device, "state", 0, state);
}

int nvmlDeviceGetC2cModeInfoV(Device* device, nvml::ChipToChip* mode) {
  return Answer(device, "c2c", 0, &mode->enabled);
}

int nvmlDeviceGetEccMode(Device* device, int* current, int* pending) {
  Answer(device, "ecc", 1, pending);
  return Answer(device, "ecc", 1, current);
}

int nvmlDeviceGetDefaultEccMode(Device* device, int* mode) {
  return Answer(device, "ecc_default", 1, mode);
}

int nvmlDeviceGetTotalEccErrors(Device* device, int kind, int /*period*/,
                                unsigned long long* count) {
  if (Setting(device, "ecc", 1) == 0) return nvml::kNotSupported;
  return Count(device, kind == nvml::kUncorrected ? "ecc_uncorrected" : "ecc_corrected", count);
}

int nvmlDeviceGetRemappedRows(Device* device, unsigned* corrected, unsigned* uncorrected,
                              unsigned* pending, unsigned* failed) {
  if (Setting(device, "mig", 0) > 0) return nvml::kNotSupported;
  *corrected = 0;
  *pending = Setting(device, "rows_pending", 0);
  *failed = Setting(device, "rows_failed", 0);
  return Answer(device, "rows", 0, uncorrected);
}

int nvmlDeviceGetRetiredPages(Device* device, int cause, unsigned* count,
                              unsigned long long* /*addresses*/) {
  const unsigned room = *count;
  *count = cause == nvml::kRetiredForSingleBits ? Setting(device, "pages", 0) : 0;
  return *count > room ? nvml::kInsufficientSize : Status(device, "pages_error");
}

int nvmlDeviceGetRetiredPagesPendingStatus(Device* device, int* pending) {
  *pending = Setting(device, "pages_pending", 0);
  return Status(device, "pages_error");
}

int nvmlDeviceGetMaxPcieLinkGeneration(Device* device, unsigned* generation) {
  return Answer(device, "pcie_max_generation", 5, generation);
}

int nvmlDeviceGetMaxPcieLinkWidth(Device* device, unsigned* lanes) {
  return Answer(device, "pcie_max_width", 16, lanes);
}

int nvmlDeviceGetCurrPcieLinkGeneration(Device* device, unsigned* generation) {
  return Answer(device, "pcie_generation", 5, generation);
}

int nvmlDeviceGetCurrPcieLinkWidth(Device* device, unsigned* lanes) {
  return Answer(device, "pcie_width", 16, lanes);
}

int nvmlDeviceGetPcieReplayCounter(Device* device, unsigned* count) {
  return Count(device, "pcie_replays", count);
}

int nvmlDeviceGetNvLinkState(Device* device, unsigned link, int* active) {
  long long links = 0;
  if (const int status = Answer(device, "nvlinks", 18, &links)) return status;
  if (link >= links) return links == 0 ? nvml::kNotSupported : nvml::kInvalidArgument;
  *active = link < links - Setting(device, "nvlinks_down", 0);
  return nvml::kSuccess;
}

int nvmlDeviceGetNvLinkRemoteDeviceType(Device* device, unsigned /*link*/, int* type) {
  *type = Setting(device, "nvlink_switch", 1) != 0 ? nvml::kLinkToSwitch : 0;
  return Status(device);
}

int nvmlDeviceGetNvLinkErrorCounter(Device* device, unsigned link, int counter,
                                    unsigned long long* count) {
  if (Setting(device, "nvlink_version", 4) > 2) return nvml::kNotSupported;
  const char* key = counter == nvml::kLinkRecoveries   ? "nvlink_recoveries"
                    : counter == nvml::kLinkDataErrors ? "nvlink_crc"
                                                       : "nvlink_other";
  return LinkCount(device, link, key, count);
}

int nvmlDeviceGetFieldValues(Device* device, int count, nvml::FieldValue* values) {
  const long long version = Setting(device, "nvlink_version", 4);
  const unsigned crc = version == 5 ? nvml::kFieldLink5BadPackets : nvml::kFieldLinkCrcErrors;
  const unsigned recoveries =
      version == 5 ? nvml::kFieldLink5Recoveries : nvml::kFieldLinkRecoveries;
  for (nvml::FieldValue* it = values; it != values + count; ++it) {
    it->type = 3;  // It stands for unsigned long long.
    it->status = version <= 2 || (it->field != crc && it->field != recoveries)
                     ? nvml::kNotSupported
                     : LinkCount(device, it->scope,
                                 it->field == crc ? "nvlink_crc" : "nvlink_recoveries", &it->value);
  }
  return Status(device);
}

int nvmlEventSetCreate(EventSet** set) {
  *set = new EventSet;
  return nvml::kSuccess;
}

int nvmlDeviceRegisterEvents(Device* device, unsigned long long types, EventSet* set) {
  if ((types & nvml::kXidEvent) != 0) set->device = device;
  return Status(device, "xid_error");
}

int nvmlEventSetWait_v2(EventSet* set, nvml::Event* event, unsigned /*milliseconds*/) {
  const long long xid = set->device == nullptr ? 0 : Setting(set->device, "xid", 0);
  if (xid == 0 || xid == set->delivered) return nvml::kTimeout;
  set->delivered = xid;
  *event = {set->device, nvml::kXidEvent, static_cast<unsigned long long>(xid)};
  return nvml::kSuccess;
}

int nvmlEventSetFree(EventSet* set) {
  delete set;
  return nvml::kSuccess;
}

}  // extern "C"
