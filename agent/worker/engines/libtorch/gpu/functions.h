// trainbench's GPU kernels as functions of tensors. Where cpu/transformer.h has a function of the
// same purpose, it says what that does.
#pragma once

#include "agent/worker/engines/libtorch/device.h"
#include "agent/worker/engines/libtorch/layers.h"

namespace trainbench::worker::libtorch {

// Whether a run with these options has the kernels for rows of that width. Rotation counts half a
// head, and a gate one half of its input.
bool FitsGpuKernels(const LayerOptions& options, int64_t width);
bool FitsGpuNorm(const LayerOptions& options, int64_t width);
// Whether its products in bf16 write the weights' gradients as floats, which saves a cast.
bool HasWideGpuProducts(const LayerOptions& options);

Tensor LinearOnGpu(Device& gpu, const Tensor& x, const Tensor& weight, const Tensor& bias);
Tensor NormOnGpu(Device& gpu, const Tensor& x, const Tensor& weight, const Tensor& bias,
                 double epsilon, at::ScalarType result_type);
Tensor RotationOnGpu(Device& gpu, const Tensor& projections, int64_t heads, const Tensor& cosines,
                     const Tensor& sines);
Tensor GateOnGpu(Device& gpu, model::Activation function, const Tensor& x);
std::pair<Tensor, Tensor> CrossEntropyOnGpu(Device& gpu, const Tensor& logits, const Tensor& labels,
                                            const Tensor& factors);

// All are contiguous floats. A list is empty, and a scalar undefined, if it is not needed.
struct UpdateTensors {
  Tensors weights, gradients, means, squares;
  Tensor steps;    // It counts this one too.
  Tensor divisor;  // It clips the gradients.
  Tensor skip;     // Nothing changes unless it is zero.
};

void UpdateOnGpu(Device& gpu, const model::Optimizer& settings, const UpdateTensors& tensors);

}  // namespace trainbench::worker::libtorch
