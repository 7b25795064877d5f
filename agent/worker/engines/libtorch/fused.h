// Chooses between trainbench's kernels for a CPU, those for a GPU, and ATen's.
#pragma once

#include <ATen/ops/linear.h>
#include <ATen/ops/rms_norm.h>

#include "agent/worker/engines/libtorch/cpu/transformer.h"
#include "agent/worker/engines/libtorch/gpu/functions.h"

namespace trainbench::worker::libtorch {

// The bias is optional.
inline Tensor Linear(const Tensor& x, const Tensor& weight, const Tensor& bias,
                     const LayerOptions& options) {
  if (HasOwnProducts(options)) return LinearOnCpu(x, weight, bias, options);
  if (HasWideGpuProducts(options)) return LinearOnGpu(*options.gpu, x, weight, bias);
  return at::linear(x, weight, bias);
}

// Returns the type in which Linear() wants its weights, if not in their own.
inline std::optional<at::ScalarType> WeightType(const LayerOptions& options) {
  return HasOwnProducts(options) || HasWideGpuProducts(options) ? std::nullopt : options.low_type;
}

// Only our own kernels write their result in `type`.
inline Tensor TunedRmsNorm(const Tensor& x, const Tensor& weight, double epsilon,
                           const LayerOptions& options, at::ScalarType type) {
  if (HasCpuKernels(options)) return FusedNorm(x, weight, /*bias=*/{}, epsilon, type);
  if (FitsGpuNorm(options, weight.size(0)))
    return NormOnGpu(*options.gpu, x, weight, /*bias=*/{}, epsilon, type);
  return at::rms_norm(x.to(weight.scalar_type()), weight.sizes(), weight, epsilon);
}

}  // namespace trainbench::worker::libtorch
