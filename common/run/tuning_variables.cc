#include "common/run/tuning_variables.h"

#include <algorithm>

namespace trainbench::run {
namespace {

Words TuningPrefixes(bool several_ranks, bool on_cuda) {
  // TF_ alone would take in Terraform's secrets.
  Words prefixes = Split(
      "OMP_ GOMP_ KMP_ MKL_ OPENBLAS_ BLIS_ DNNL_ ONEDNN_ ATEN_ THP_ MALLOC_ GLIBC_TUNABLES "
      "LD_PRELOAD TORCH_MKLDNN_ TORCH_COMPILE_ TORCHDYNAMO_ TORCHINDUCTOR_ XLA_ JAX_ TF_ENABLE_ "
      "TF_NUM_ TF_XLA_ TF_DETERMINISTIC_ TRAINBENCH_VECTOR_BITS",
      ' ');
  if (several_ranks) {
    prefixes.insert(prefixes.end(), {"NCCL_", "TORCH_NCCL_", "GLOO_", "UCX_", "FI_"});
  }
  if (on_cuda) {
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

std::map<std::string, std::string> TuningVariables(const Words& environment,
                                                   std::optional<Device> device,
                                                   bool several_ranks) {
  const Words prefixes = TuningPrefixes(several_ranks, device == Device::kCuda);
  std::map<std::string, std::string> variables;
  for (const std::string& entry : environment) {
    const auto begins = [&](const std::string& prefix) { return entry.starts_with(prefix); };
    if (std::ranges::none_of(prefixes, begins) || MayHoldSecret(entry)) continue;
    const size_t equals = entry.find('=');
    variables[ValidUtf8(entry.substr(0, equals))] = ValidUtf8(entry.substr(equals + 1));
  }
  return variables;
}

}  // namespace trainbench::run
