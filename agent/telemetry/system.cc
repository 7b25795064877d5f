#include "agent/telemetry/system.h"

#include <sched.h>

#include <array>

#include "agent/telemetry/nvml/nvml.h"
#include "common/base/error.h"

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
  const std::filesystem::path root = Environment("TRAINBENCH_SYSTEM_ROOT").value_or("/");
  return {.root = root, .gpus = OpenNvml(root)};
}

}  // namespace trainbench::telemetry
