// Layers on images of any size, in floats or bfloat16, made of trainbench's kernels.
#pragma once

#include "agent/worker/engines/libtorch/layers.h"

namespace trainbench::worker::libtorch {

// `in` and `out` are the shapes of one sample, and `state` is as MakeLayer takes it.
Layer MakeConvOnCpu(const model::Conv& conv, const model::Shape& in, const model::Shape& out,
                    const Tensors& state, bool bf16);

// The channels are a multiple of kLine. A second input is added before ReLU.
Layer MakeBatchNormOnCpu(const model::BatchNorm& settings, const Tensors& state, bool relu);

// The channels are a multiple of kLine, and a window has fewer pixels than kNoWinner.
Layer MakeMaxPoolOnCpu(const model::MaxPool& pool, const model::Shape& in, const model::Shape& out);

}  // namespace trainbench::worker::libtorch
