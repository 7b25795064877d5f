#include "agent/daemon/rank_command.h"

#include "agent/daemon/network.h"
#include "agent/daemon/python.h"
#include "common/protocol/run_spec.h"

namespace trainbench::agent {
namespace {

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
  if (DeviceOf(spec.run()) == run::Device::kCuda) {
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

Command RankCommand(const Context& context, const v1::WorkerSpec& spec,
                    const std::vector<telemetry::Placement>& placements) {
  const v1::RunSpec& run = spec.run();
  const telemetry::Placement& place = placements[spec.rank() % placements.size()];
  const std::string threads = std::to_string(run.threads());
  Command command{.arguments = {context.config.worker},
                  .environment = {{"OMP_NUM_THREADS", threads},
                                  {"MKL_NUM_THREADS", threads},
                                  {"CUDA_VISIBLE_DEVICES", place.gpu_uuid}},
                  .cpus = place.cpus};
  if (!RunsInPython(run)) return command;
  if (run.has_script() && !run.smt()) {
    // A script's data loaders would use the sibling CPUs outside trainbench too.
    std::ranges::copy_if(place.siblings, std::back_inserter(command.cpus), [&](uint32_t cpu) {
      return std::ranges::binary_search(context.hello.node().cpus(), cpu);
    });
  }
  if (!Environment("GLOO_SOCKET_IFNAME")) {
    // Gloo would take the network of the host's name, even for a run on one node.
    command.environment["GLOO_SOCKET_IFNAME"] =
        InterfaceOfAddress(spec.has_rendezvous() ? spec.rendezvous().own_address() : kLoopback);
  }
  Words gpus;
  for (const telemetry::Placement& other : placements) gpus.push_back(other.gpu_uuid);
  UsePython(context, run, gpus, command);
  return command;
}

std::map<std::string, std::string> StoredEnvironment(const v1::Node& node,
                                                     const v1::WorkerSpec& spec,
                                                     const Command& command) {
  const Words prefixes = TuningPrefixes(spec);
  std::map<std::string, std::string> variables;
  for (const std::string& entry : EnvironmentOf(command)) {
    const auto begins = [&](const std::string& prefix) { return entry.starts_with(prefix); };
    if (std::ranges::none_of(prefixes, begins) || MayHoldSecret(entry)) continue;
    const size_t equals = entry.find('=');
    variables[ValidUtf8(entry.substr(0, equals))] = ValidUtf8(entry.substr(equals + 1));
  }
  // The agent sets these to the run's threads, which are stored anyway.
  variables.erase("OMP_NUM_THREADS");
  variables.erase("MKL_NUM_THREADS");
  if (spec.has_rendezvous())
    variables["network"] = NetworkOfAddress(node, spec.rendezvous().own_address());
  return variables;
}

}  // namespace trainbench::agent
