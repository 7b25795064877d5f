// These differentiable float functions serve shapes on which ATen leaves most of a CPU idle.
#pragma once

#include "agent/worker/engines/libtorch/tensors.h"
#include "common/model/model.h"

namespace trainbench::worker::libtorch {

// Applies a convolution of stride 1 with a bias, ReLU and a 2x2 max pool, whose intermediate
// results never reach memory. The filters are a multiple of kLine. With `bf16`, its products round
// their factors, but its result is still floats.
Tensor FusedConvBlock(const Tensor& images, const Tensor& weight, const Tensor& bias, int64_t pad,
                      bool bf16);

// Applies a dense layer to each step, and ReLU if asked. Each thread takes its rows through the
// whole pass, where ATen would divide each of a handful of small operators anew.
Tensor FusedDense(const Tensor& sequences, const Tensor& weight, const Tensor& bias, bool relu);
bool FitsDenseKernel(const Tensor& weight);

// Computes torch.nn.RNN, with `weights` as model::Recurrent lists them. Each thread takes its
// sequences through all steps, and whatever does not depend on the step before is one large
// product. The units are a multiple of kLine.
Tensor FusedTanhRecurrence(const Tensor& sequences, const Tensors& weights);

// Computes torch.nn.MultiheadAttention without dropout, whose heads are read from and written to
// their places among the others. Their width is a multiple of kLine, and neither it nor the steps
// exceed kLargestHead.
Tensor FusedSelfAttention(const Tensor& sequences, const Tensors& weights,
                          const model::Attention& attention);

// Computes a convolution as one matrix product over all windows of the batch. oneDNN copies the
// weights into a layout of its own in every call, which on small images costs as much as the
// arithmetic.
Tensor ConvAsProduct(const Tensor& images, const Tensor& weight, const std::optional<Tensor>& bias,
                     const model::Conv& conv);

// Computes a convolution as products for each pixel of the result, which leave out the padding. On
// the smallest images that is most of each window.
Tensor ConvByPixels(const Tensor& images, const Tensor& weight, const std::optional<Tensor>& bias,
                    const model::Conv& conv);

}  // namespace trainbench::worker::libtorch
