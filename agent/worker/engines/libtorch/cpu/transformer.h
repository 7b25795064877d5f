// The layers of agent/worker/kernels/transformer.h as differentiable functions of floats or
// bfloat16.
#pragma once

#include "agent/worker/engines/libtorch/cpu/kernels.h"
#include "agent/worker/kernels/transformer.h"

namespace trainbench::worker::libtorch {

// It is at::linear, for weights in floats, which it rounds as it packs them. The bias is optional.
Tensor LinearOnCpu(const Tensor& x, const Tensor& weight, const Tensor& bias,
                   const LayerOptions& options);

// Writes or adds a * b + bias to c. The factors may be transposed, and the bias is optional.
void MultiplyOnCpu(const Tensor& a, const Tensor& b, const Tensor& bias, bool adds,
                   const Tensor& c);

// It is an RMSNorm, or with a bias a LayerNorm.
Tensor FusedNorm(const Tensor& x, const Tensor& weight, const Tensor& bias, double epsilon,
                 at::ScalarType result_type);

// Turns the first `heads` heads of each row of a matrix in place, so nothing else may read it. The
// rows are the steps of whole sequences, and the tables are [steps, head size / 2].
Tensor FusedRotation(const Tensor& projections, int64_t heads, const Tensor& cosines,
                     const Tensor& sines);

// Applies the function, and with `gated` only to the first half of the last dimension, which it
// then multiplies by the second.
Tensor FusedActivation(model::Activation function, const Tensor& x, bool gated);

// Whether FusedAttention() beats ATen's.
bool FitsAttentionKernel(const LayerOptions& options, int64_t steps, double dropout);
// It takes the batch and the steps from the projections, which have three dimensions.
Tensor FusedAttention(const Tensor& projections, SelfAttention attention);

// Returns each row's loss and likeliest label, and replaces its logits with the loss's gradient
// times the row's factor. It is not differentiable.
std::pair<Tensor, Tensor> CrossEntropyOnCpu(const Tensor& logits, const Tensor& labels,
                                            const Tensor& factors);

}  // namespace trainbench::worker::libtorch
