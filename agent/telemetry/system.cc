#include "agent/telemetry/system.h"

#include <sched.h>

#include <array>

#include "agent/telemetry/nvml.h"
#include "common/base/error.h"
#include "common/base/files.h"

namespace trainbench::telemetry {

std::vector<uint32_t> AllowedCpus() {
  std::array<cpu_set_t, 16> mask{};  // One cpu_set_t ends at 1,024 CPUs.
  if (sched_getaffinity(0, sizeof mask, mask.data()) != 0) throw SystemError("read the CPU mask");
  std::vector<uint32_t> cpus;
  for (uint32_t cpu = 0; cpu < 8 * sizeof mask; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof mask, mask.data())) cpus.push_back(cpu);
  }
  return cpus;
}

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
