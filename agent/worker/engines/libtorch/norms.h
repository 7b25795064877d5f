// The stock and the tuned form of RMSNorm, which is a layer and also a part of attention.
#pragma once

#include <ATen/ops/rms_norm.h>

#include "agent/worker/engines/libtorch/cpu/language.h"
#include "agent/worker/kernels/memory.h"

namespace trainbench::worker::libtorch {

// It makes the calls of transformers' LlamaRMSNorm.
inline Tensor NormByRms(const Tensor& x, const Tensor& weight, double epsilon) {
  const Tensor wide = x.to(weight.scalar_type());
  return weight.mul(wide.mul(wide.pow(2).mean(-1, true).add(epsilon).rsqrt()).to(x.scalar_type()));
}

// With `may_lower`, its reader would cast the result to the low type anyway.
inline Tensor TunedRmsNorm(const Tensor& x, const Tensor& weight, double epsilon,
                           const LayerOptions& options, bool may_lower) {
  const at::ScalarType wide = weight.scalar_type();
  if (HasLanguageKernels(options) && weight.size(0) % kLine == 0) {
    return FusedRmsNorm(x, weight, epsilon, may_lower ? options.low_type.value_or(wide) : wide);
  }
  return at::rms_norm(x.to(wide), weight.sizes(), weight, epsilon);
}

}  // namespace trainbench::worker::libtorch
