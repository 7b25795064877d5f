#include "agent/telemetry/system.h"

#include "agent/telemetry/nvml.h"
#include "common/core/error.h"
#include "common/core/files.h"

namespace trainbench::telemetry {

System OpenSystem() {
  System system{.root = Environment("TRAINBENCH_SYSTEM_ROOT").value_or("/")};
  try {
    system.nvml =
        std::make_shared<Nvml>(Environment("TRAINBENCH_NVML").value_or("libnvidia-ml.so.1"));
  } catch (const Error& error) {
    system.nvml_problem = error.what();
  }
  return system;
}

}  // namespace trainbench::telemetry
