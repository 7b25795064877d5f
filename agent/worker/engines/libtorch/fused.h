// The stock and the tuned form of RMSNorm, which is a layer and also a part of attention.
#pragma once

#include <ATen/ops/rms_norm.h>

#include "agent/worker/engines/libtorch/cpu/transformer.h"

namespace trainbench::worker::libtorch {

// It makes the calls of transformers' LlamaRMSNorm.
inline Tensor NormByRms(const Tensor& x, const Tensor& weight, double epsilon) {
  const Tensor wide = x.to(weight.scalar_type());
  return weight.mul(wide.mul(wide.pow(2).mean(-1, true).add(epsilon).rsqrt()).to(x.scalar_type()));
}

// Only the CPU's kernel writes its result in `type`.
inline Tensor TunedRmsNorm(const Tensor& x, const Tensor& weight, double epsilon,
                           const LayerOptions& options, at::ScalarType type) {
  if (HasCpuKernels(options)) return FusedNorm(x, weight, /*bias=*/{}, epsilon, type);
  return at::rms_norm(x.to(weight.scalar_type()), weight.sizes(), weight, epsilon);
}

}  // namespace trainbench::worker::libtorch
