#include "coordinator/server/local_context.h"

#include <unistd.h>

#include <set>

#include "common/core/files.h"
#include "common/core/python.h"
#include "common/core/text.h"

namespace trainbench::server {

std::string LocalContext(const std::string& cache_option) {
  std::set<std::string> parts = {SiblingProgram(""), CacheDirectory(cache_option)};
  std::error_code absent;  // A worker that was built since counts as another.
  const auto built = std::filesystem::last_write_time(WorkerProgram(), absent);
  parts.insert(Concat(WorkerProgram().string(), " ", built.time_since_epoch().count()));
  for (const std::string& line : Split(ReadFile("/proc/self/status").value_or(""), '\n')) {
    if (line.starts_with("Cpus_allowed_list")) parts.insert(line);
  }
  for (char** entry = environ; *entry != nullptr; ++entry) {
    for (const char* prefix : {"CUDA_", "NCCL_", "GLOO_", "OMP_", "KMP_", "MKL_", "ONEDNN_", "LD_",
                               "NVIDIA_", "PYTORCH_", "TORCH_", "CUBLAS"}) {
      if (std::string_view(*entry).starts_with(prefix)) parts.insert(*entry);
    }
  }
  if (Environment(kLocalAgentArguments)) {  // Python may read any variable.
    std::set<std::string> all;
    for (char** entry = environ; *entry != nullptr; ++entry) all.insert(*entry);
    parts.insert(Concat(std::hash<std::string>()(Join(all, "\n"))));
  }
  return Join(parts, "\n");
}

}  // namespace trainbench::server
