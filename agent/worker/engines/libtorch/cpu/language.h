// Differentiable parts of language models, each in one pass over floats or bfloat16.
#pragma once

#include "agent/worker/engines/libtorch/layers.h"

namespace trainbench::worker::libtorch {

// Whether a run with these options can use the functions below.
bool HasLanguageKernels(const LayerOptions& options);

// The width is a multiple of kLine.
Tensor FusedRmsNorm(const Tensor& x, const Tensor& weight, double epsilon,
                    at::ScalarType result_type);

// Turns the first `heads` heads of each row of a matrix in place, so nothing else may read it. The
// rows are the steps of whole sequences, and the tables are [steps, a multiple of kLine].
Tensor FusedRotation(const Tensor& projections, int64_t heads, const Tensor& cosines,
                     const Tensor& sines);

// Applies the function, and with `gated` only to the first half of the last dimension, which it
// then multiplies by the second.
Tensor FusedActivation(model::Function function, const Tensor& x, bool gated);
bool FitsActivationKernel(model::Function function, int64_t width);

// Returns each row's loss and likeliest label, and replaces its logits with the loss's gradient
// times the row's factor. It is not differentiable.
std::pair<Tensor, Tensor> CrossEntropyOnCpu(const Tensor& logits, const Tensor& labels,
                                            const Tensor& factors);

}  // namespace trainbench::worker::libtorch
