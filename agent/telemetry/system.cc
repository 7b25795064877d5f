#include "agent/telemetry/system.h"

#include "agent/telemetry/nvml/nvml.h"

namespace trainbench::telemetry {

System OpenSystem() {
  const std::filesystem::path root = Environment("TRAINBENCH_SYSTEM_ROOT").value_or("/");
  return {.root = root, .gpus = OpenNvml(root)};
}

}  // namespace trainbench::telemetry
