// What the two halves of the fake NVML share. fake_nvml.cc explains the settings.
#pragma once

#include <string>

#include "agent/telemetry/nvml/abi.h"

namespace fake_nvml {

namespace nvml = trainbench::telemetry::nvml_abi;

struct Device {
  unsigned index;
  int instance = -1;
};

long long Setting(const std::string& key, long long fallback);
long long Setting(const Device* device, const std::string& key, long long fallback);

inline int Status(const Device* device, const char* own_error = "error") {
  return static_cast<int>(Setting(device, "error", Setting(device, own_error, nvml::kSuccess)));
}

template <typename Number>
int Answer(const Device* device, const char* key, long long fallback, Number* out) {
  *out = static_cast<Number>(Setting(device, key, fallback));
  return Status(device, (std::string(key) + "_error").c_str());
}

}  // namespace fake_nvml
