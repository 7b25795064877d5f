#pragma once

#include "agent/worker/engines/libtorch/tensors.h"

namespace trainbench::worker::libtorch {

// Between ATen's [batch, channels, height, width] and the kernels' [batch, height, width,
// channels].
inline Tensor ChannelsLast(const Tensor& images) {
  return images.permute({0, 2, 3, 1}).contiguous();
}
inline Tensor ChannelsFirst(const Tensor& images) { return images.permute({0, 3, 1, 2}); }

// Where sample `index` of a contiguous batch starts.
template <typename Value = float>
Value* Sample(const Tensor& batch, int64_t index) {
  return batch.data_ptr<Value>() + index * (batch.numel() / batch.size(0));
}

}  // namespace trainbench::worker::libtorch
