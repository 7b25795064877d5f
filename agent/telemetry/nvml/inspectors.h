#pragma once

#include <filesystem>

#include "agent/telemetry/inspector.h"
#include "agent/telemetry/nvml/library.h"

// The tests of a GPU. Each takes the whole GPU, and reports under the `uuid` that the rank has.
namespace trainbench::telemetry {

std::unique_ptr<Inspector> InspectEcc(const NvmlDevice& gpu, const std::string& uuid);
std::unique_ptr<Inspector> InspectRemappedRows(const NvmlDevice& gpu, const std::string& uuid);
// `slot` is the folder in /sys of the port that the GPU is plugged into.
std::unique_ptr<Inspector> InspectPcie(const NvmlDevice& gpu, const std::string& uuid,
                                       const std::filesystem::path& slot);
std::unique_ptr<Inspector> InspectNvLink(const NvmlDevice& gpu, const std::string& uuid);
std::unique_ptr<Inspector> InspectXids(const NvmlDevice& gpu, const std::string& uuid);

// A driver that does not know a function is older than any GPU that has the feature.
inline bool Lacks(int status) {
  return status == nvml_abi::kNotSupported || status == nvml_abi::kFunctionNotFound;
}

inline std::string CannotRead(const NvmlDevice& gpu, const char* what, int status) {
  return Concat(what, " cannot be read (", ExplainStatus(gpu.nvml, status),
                "); see what nvidia-smi -q says on that node");
}

}  // namespace trainbench::telemetry
