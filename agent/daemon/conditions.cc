#include "agent/daemon/conditions.h"

#include <algorithm>

#include "common/base/text.h"

namespace trainbench::agent {
namespace {

// Less is what a node's own daemons take.
constexpr double kLeastNeighbourCpus = 0.5;
constexpr double kLeastOtherLoad = 0.1;

Words TuningPrefixes(const v1::WorkerSpec& spec) {
  // TF_ alone would take in Terraform's secrets.
  Words prefixes = Split(
      "OMP_ GOMP_ KMP_ MKL_ OPENBLAS_ BLIS_ DNNL_ ONEDNN_ ATEN_ THP_ MALLOC_ GLIBC_TUNABLES "
      "LD_PRELOAD TORCH_MKLDNN_ TORCH_COMPILE_ TORCHDYNAMO_ TORCHINDUCTOR_ XLA_ JAX_ TF_ENABLE_ "
      "TF_NUM_ TF_XLA_ TF_DETERMINISTIC_ TRAINBENCH_VECTOR_BITS",
      ' ');
  if (spec.has_rendezvous()) {
    prefixes.insert(prefixes.end(), {"NCCL_", "TORCH_NCCL_", "GLOO_", "UCX_", "FI_"});
  }
  if (spec.run().device() == "cuda") {
    prefixes.insert(
        prefixes.end(),
        {"CUDA_MPS_", "CUDA_LAUNCH_BLOCKING", "CUDA_MODULE_LOADING", "CUDA_DEVICE_MAX_CONNECTIONS",
         "CUBLAS_", "CUBLASLT_", "CUDNN_CONV_", "TORCH_CUDNN_", "TORCH_BLAS_",
         "NVIDIA_TF32_OVERRIDE", "TORCH_ALLOW_TF32_", "PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_",
         "PYTORCH_NO_CUDA_", "TF_GPU_", "TF_CUDNN_", "TF_FORCE_GPU_"});
  }
  return prefixes;
}

bool MayHoldSecret(const std::string& entry) {
  return std::ranges::any_of(
      Words{"token", "secret", "passw", "key", "auth", "credential", "://"},
      [lower = Lowercase(entry)](const auto& word) { return lower.find(word) != lower.npos; });
}

}  // namespace

std::map<std::string, std::string> TuningVariables(const v1::WorkerSpec& spec,
                                                   const Command& command) {
  const Words prefixes = TuningPrefixes(spec);
  std::map<std::string, std::string> variables;
  for (const std::string& entry : EnvironmentOf(command)) {
    const auto begins = [&](const std::string& prefix) { return entry.starts_with(prefix); };
    if (std::ranges::none_of(prefixes, begins) || MayHoldSecret(entry)) continue;
    const size_t equals = entry.find('=');
    variables[ValidUtf8(entry.substr(0, equals))] = ValidUtf8(entry.substr(equals + 1));
  }
  // The agent sets these to the run's threads, which have a column.
  variables.erase("OMP_NUM_THREADS");
  variables.erase("MKL_NUM_THREADS");
  return variables;
}

Words WarningsOnCores(const v1::RunSpec& run, const v1::Node& node,
                      const std::vector<telemetry::Placement>& placements) {
  Words warnings;
  const uint32_t threads = run.threads() * run.ranks_per_node();
  const uint32_t places = run.smt() ? node.hardware_threads() : node.cores();
  if (threads > places) {
    const bool by_quota = node.has_cpu_quota() && threads > node.cpu_quota();
    warnings.push_back(Concat(
        threads, " threads share ",
        by_quota ? Concat("a CPU quota of ", node.cpu_quota())
                 : Concat(places, run.smt() ? " hardware thread" : " core", places == 1 ? "" : "s"),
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

// Without figures, which the metrics have, so that the runs of a campaign give one warning.
std::string WarningOnLoad(const v1::Usage& usage, const std::string& node, bool has_own_cpus) {
  if (!SharedTheNode(usage) && !(has_own_cpus && usage.other_load() >= kLeastOtherLoad)) return "";
  return "other processes put load on " + node +
         " during the measurement, and may have slowed it; stop them, or under Slurm add "
         "--sbatch=--exclusive";
}

}  // namespace trainbench::agent
