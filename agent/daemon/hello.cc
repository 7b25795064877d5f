#include "agent/daemon/hello.h"

#include <unistd.h>

#include <algorithm>
#include <ctime>

#include "agent/telemetry/nvml/nvml.h"
#include "common/base/digest.h"
#include "common/base/error.h"
#include "common/base/program.h"
#include "common/base/text.h"
#include "common/protocol/json.h"
#include "common/run/traits.h"

namespace trainbench::agent {
namespace {

namespace fs = std::filesystem;

v1::WorkerInfo Ask(const fs::path& worker) {
  constexpr double kTimeoutSeconds = 300;
  if (!fs::exists(worker) && fs::exists(SourceDirectory())) {
    throw Error(worker.string() + " has not been built",
                "run `trainbench build-worker --python PATH`");
  }
  const Captured run = Capture({{worker, "--describe"}}, kTimeoutSeconds);
  v1::WorkerInfo info;
  if (run.exit.Good() && JsonToMessage(run.out, info)) return info;
  throw Error(
      Concat(worker.string(), " ", run.exit.Describe(), ": ", Trim(run.error.substr(0, 500))), "");
}

// Returns a line that changes with anything on which the worker's answer depends.
std::string KeyOf(const fs::path& worker, const v1::Node& node) {
  std::error_code absent;
  const auto built = fs::last_write_time(worker, absent).time_since_epoch().count();
  const std::string variables = Join(EnvironmentOf({}), "\n");
  return Sha256().Add(Concat(worker.string(), built, MessageToJson(node), variables)).Hex() + '\n';
}

// The answer is cached because asking loads LibTorch. A loop of `submit` would otherwise do that
// again and again, and disturb the runs of the earlier campaigns.
v1::WorkerInfo AskOrReadCache(const Config& config, const v1::Node& node) {
  const fs::path file = config.home / "worker-info";
  const std::string key = KeyOf(config.worker, node), kept = ReadFile(file).value_or("");
  v1::WorkerInfo info;
  if (kept.starts_with(key) && JsonToMessage(kept.substr(key.size()), info)) return info;
  info = Ask(config.worker);
  // A GPU that failed may work the next time.
  if (!node.gpus().empty() &&
      std::ranges::none_of(info.devices(), run::IsGpu, FromName<run::Device>))
    return info;
  try {
    WriteFileAtomically(file, key + MessageToJson(info), 0600);
  } catch (const Error& error) {
    Log(error.what());
  }
  return info;
}

// The variables TRAINBENCH_JOB_* come from the scripts in deploy/slurm, or from the command that
// started this agent. Slurm's own variables serve an agent that was started otherwise.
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

// GPUs that the user has hidden do not count.
uint32_t AllocatedGpus() {
  const uint32_t gpus =
      ParseNumber<uint32_t>(Variable("SLURM_GPUS_ON_NODE", "TRAINBENCH_JOB_GPUS")).value_or(0);
  const auto visible = telemetry::CudaVisibleDevices();
  return visible ? std::min<uint32_t>(gpus, visible->size()) : gpus;
}

}  // namespace

void DescribeWorker(const Config& config, v1::Hello& hello) {
  try {
    *hello.mutable_worker() =
        config.command_pid ? AskOrReadCache(config, hello.node()) : Ask(config.worker);
  } catch (const Error& error) {
    hello.set_worker_problem(ValidUtf8(error.what()));
    Log(hello.worker_problem());
  }
}

void DescribeAllocation(v1::Hello& hello, bool keep_name) {
  const std::string job = Variable("SLURM_JOB_ID"), node = Variable("SLURMD_NODENAME");
  if (job.empty() || node.empty()) return;
  const std::string suffix = Variable("TRAINBENCH_JOB_SUFFIX");
  if (!keep_name) hello.set_name(Concat(node, ".", job, suffix.empty() ? "" : ".", suffix));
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
    hello.mutable_node()->set_gpu_problem(Concat(
        "Slurm gave job ", job, ' ', Counted(allocation.gpus(), "GPU"), ", and none was found"));
  }
  if (const auto exclusive = IsExclusive()) allocation.set_exclusive(*exclusive);
  if (const auto end = ParseNumber<int64_t>(Variable("TRAINBENCH_JOB_END", "SLURM_JOB_END_TIME"))) {
    allocation.set_remaining_s(*end - std::time(nullptr));
  }
}

}  // namespace trainbench::agent
