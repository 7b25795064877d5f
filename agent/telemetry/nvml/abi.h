#pragma once

// The few types and constants of NVML's stable C interface that we use, so that building needs no
// CUDA toolkit.
namespace trainbench::telemetry::nvml_abi {

inline constexpr int kSuccess = 0;
inline constexpr int kNotSupported = 3;
inline constexpr int kNoPermission = 4;
inline constexpr int kNotFound = 6;
inline constexpr int kFunctionNotFound = 13;

inline constexpr int kSmClock = 1;
inline constexpr int kDieTemperature = 0;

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

}  // namespace trainbench::telemetry::nvml_abi
