#include "agent/daemon/diagnosis.h"

#include <algorithm>
#include <csignal>

#include "common/base/text.h"

namespace trainbench::agent {
namespace {

// A node's own daemons take less than this.
constexpr double kLeastNeighbourCpus = 0.5;
constexpr double kLeastOtherLoad = 0.1;

}  // namespace

v1::Failure DiagnoseExit(const v1::Hello& hello, const Exit& exit, bool oom_kill,
                         const std::string& last_output) {
  const std::string& job = hello.allocation().job_id();
  // Slurm signals every process of a step, so the worker may hear it before the agent does.
  if (exit.signal == SIGTERM && !job.empty()) {
    return MakeFailure(Reason::kInterrupted, "interrupted: Slurm is ending job " + job);
  }
  if (exit.signal == SIGKILL && oom_kill) {
    return MakeFailure(
        Reason::kOutOfMemory,
        Concat("out of memory: the kernel killed the worker because host memory ran out (",
               FormatBytes(hello.node().memory_bytes()),
               " allowed); use a smaller --batch, or more memory"));
  }
  return MakeFailure(exit.signal != 0 ? Reason::kWorkerKilled : Reason::kWorkerExited,
                     Concat("the worker ", exit.Describe(), " before it finished", last_output));
}

v1::Failure PauseFailure(const std::string& how) {
  return MakeFailure(Reason::kInterrupted,
                     Concat("interrupted: the run was ", how, ", which would count as its time"));
}

v1::Failure BusyGpuFailure(const std::string& cause) {
  return MakeFailure(Reason::kGpuBusy, cause +
                                           "; repeat the run when that has ended, or name a "
                                           "free GPU in CUDA_VISIBLE_DEVICES");
}

std::optional<v1::Failure> Disturbance(const telemetry::Meter& meter) {
  if (meter.SawPause()) return PauseFailure("paused in one of its processes");
  if (meter.Intruders().empty()) return std::nullopt;
  return BusyGpuFailure(meter.Intruders() + " computed on the GPU during the measurement");
}

void BlameMemoryRequest(const v1::Hello& hello, bool on_accelerator, v1::Failure& failure) {
  // JAX and TensorFlow report a CPU's memory as that of a device.
  const bool on_device = on_accelerator && failure.on_device();
  if (failure.reason() != Name(Reason::kOutOfMemory) || on_device) return;
  if (!hello.allocation().memory_was_estimated()) return;
  failure =
      MakeFailure(Reason::kJobMemory, Concat("trainbench asked Slurm for too little memory (",
                                             FormatBytes(hello.node().memory_bytes()),
                                             "); ask for more with --mem: ", failure.detail()));
}

Words WarningsOnCores(const v1::RunSpec& run, const v1::Node& node,
                      const std::vector<telemetry::Placement>& placements) {
  Words warnings;
  const uint32_t threads = run.threads() * run.ranks_per_node();
  const uint32_t places = run.smt() ? node.hardware_threads() : node.cores();
  if (threads > places) {
    const bool by_quota = node.has_cpu_quota() && threads > node.cpu_quota();
    warnings.push_back(Concat(threads, " threads share ",
                              by_quota ? Concat("a CPU quota of ", node.cpu_quota())
                                       : Counted(places, run.smt() ? "hardware thread" : "core"),
                              ", which slows them; lower --threads or --ranks-per-node"));
  }
  const uint32_t fast = node.cores() - node.slow_cores();
  if (fast > 0 && std::ranges::any_of(placements, &telemetry::Placement::slow_cores)) {
    warnings.push_back(
        Concat("the run has both fast and slow cores, and may wait for the slow ones; ", fast,
               " threads in all would have only fast ones"));
  }
  return warnings;
}

bool SharedTheNode(const v1::Usage& usage) { return usage.neighbour_cpus() >= kLeastNeighbourCpus; }

// The warning has no figures, so that it is the same for all runs of a campaign.
std::string WarningOnLoad(const v1::Usage& usage, const v1::Hello& hello, bool has_own_cpus) {
  if (!SharedTheNode(usage) && !(has_own_cpus && usage.other_load() >= kLeastOtherLoad)) return "";
  const std::string& node = hello.allocation().node_name();
  return Concat("other processes put load on ", node.empty() ? hello.name() : node,
                " during the measurement, and may have slowed it; stop them, or ",
                node.empty() ? "use a quieter machine" : "add --sbatch=--exclusive");
}

}  // namespace trainbench::agent
