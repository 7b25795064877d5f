#include "agent/daemon/allocation.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <ctime>

#include "common/base/files.h"
#include "common/base/text.h"

// The variables TRAINBENCH_JOB_* come from the scripts in deploy/slurm, or from the command that
// started this agent. Slurm's own serve an agent that was started otherwise.
namespace trainbench::agent {
namespace {

std::string Variable(const char* name, const char* otherwise = "") {
  return ValidUtf8(Environment(name).value_or(Environment(otherwise).value_or("")));
}

std::optional<bool> IsExclusive() {
  const std::string sharing = Variable("TRAINBENCH_JOB_SHARING");  // As in `squeue --format=%h`.
  if (sharing == "NO") return true;
  // A job with all CPUs leaves none for others, unless the partition gives them out twice.
  const int64_t offered = ParseNumber<int64_t>(Variable("TRAINBENCH_JOB_NODE_CPUS"))
                              .value_or(sysconf(_SC_NPROCESSORS_CONF));
  const bool all_cpus = ParseNumber<int64_t>(Variable("SLURM_CPUS_ON_NODE")) >= offered;
  if (sharing.empty()) return all_cpus ? std::optional(true) : std::nullopt;
  return all_cpus && sharing != "YES";
}

// Less those that the user has hidden.
uint32_t AllocatedGpus() {
  const uint32_t gpus =
      ParseNumber<uint32_t>(Variable("SLURM_GPUS_ON_NODE", "TRAINBENCH_JOB_GPUS")).value_or(0);
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible == nullptr) return gpus;
  const std::string_view list = Trim(visible);
  if (list.empty() || list.starts_with('-') || list == "NoDevFiles") return 0;
  return std::min<uint32_t>(gpus, Split(list, ',').size());
}

}  // namespace

void DescribeAllocation(v1::Hello& hello, bool keep_name) {
  const std::string job = Variable("SLURM_JOB_ID"), node = Variable("SLURMD_NODENAME");
  if (job.empty() || node.empty()) return;
  const std::string suffix = Variable("TRAINBENCH_JOB_SUFFIX");
  if (!keep_name) hello.set_name(node + "." + job + (suffix.empty() ? "" : "." + suffix));
  v1::Allocation& allocation = *hello.mutable_allocation();
  allocation.set_job_id(job);
  allocation.set_node_name(node);
  allocation.set_partition(Variable("TRAINBENCH_JOB_PARTITION", "SLURM_JOB_PARTITION"));
  allocation.set_cluster(Variable("SLURM_CLUSTER_NAME"));
  allocation.set_constraint(Variable("TRAINBENCH_JOB_CONSTRAINT"));
  allocation.set_memory_was_estimated(!Variable("TRAINBENCH_JOB_MEMORY_ESTIMATED").empty());
  allocation.set_gpus(AllocatedGpus());
  // Without a driver or a PCI device, nothing else shows that GPUs are missing.
  if (allocation.gpus() > 0 && hello.node().gpus().empty() && hello.node().gpu_problem().empty()) {
    hello.mutable_node()->set_gpu_problem(Concat("Slurm gave job ", job, ' ', allocation.gpus(),
                                                 allocation.gpus() == 1 ? " GPU" : " GPUs",
                                                 ", and none was found"));
  }
  if (const auto exclusive = IsExclusive()) allocation.set_exclusive(*exclusive);
  if (const auto end = ParseNumber<int64_t>(Variable("TRAINBENCH_JOB_END", "SLURM_JOB_END_TIME"))) {
    allocation.set_remaining_s(*end - std::time(nullptr));
  }
}

}  // namespace trainbench::agent
