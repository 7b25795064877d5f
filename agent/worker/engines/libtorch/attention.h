// The layers of attention, with their projections.
#pragma once

#include "agent/worker/engines/libtorch/layers.h"

namespace trainbench::worker::libtorch {

Layer MakeAttention(const model::Attention& op, const Tensors& weights,
                    const LayerOptions& options);
Layer MakeAttention(const model::GroupedAttention& op, int64_t steps, const Tensors& weights,
                    const LayerOptions& options);

}  // namespace trainbench::worker::libtorch
