// Lets tensors on a CPU use trainbench's kernels, and says where those pay.
#pragma once

#include "agent/worker/engines/libtorch/layers.h"
#include "agent/worker/kernels/team.h"

namespace trainbench::worker::libtorch {

// Whether a run with these options uses the kernels that work in both floats and bfloat16.
bool HasCpuKernels(const LayerOptions& options);
// Whether it also uses them for large products: dense layers, attention and convolutions.
bool HasOwnProducts(const LayerOptions& options);

// It runs on ATen's threads.
Team CpuTeam();

// Returns where sample `index` of a contiguous batch starts.
template <typename Value = float>
Value* Sample(const Tensor& batch, int64_t index) {
  return batch.data_ptr<Value>() + index * (batch.numel() / batch.size(0));
}

// These convert between ATen's [batch, channels, height, width] and the kernels' [batch, height,
// width, channels].
Tensor ChannelsLast(const Tensor& images);
Tensor ChannelsFirst(const Tensor& images);

}  // namespace trainbench::worker::libtorch
