#pragma once

#include <filesystem>
#include <memory>

#include "agent/telemetry/gpu_monitor.h"

namespace trainbench::telemetry {

// Loads NVIDIA's management library at run time, so that one agent serves nodes with and without a
// driver. TRAINBENCH_NVML names another library. `root` holds proc/ and sys/.
std::shared_ptr<GpuMonitor> OpenNvml(const std::filesystem::path& root);

// Returns the entries of CUDA_VISIBLE_DEVICES, which are none if it hides all GPUs, if it is set.
std::optional<std::vector<std::string>> CudaVisibleDevices();

}  // namespace trainbench::telemetry
