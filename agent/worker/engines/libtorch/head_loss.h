// The last dense layer of a language model and its loss, for a few tokens at a time. The logits of
// a whole batch can take more memory than all other activations.
#pragma once

#include "agent/worker/engines/libtorch/layers.h"

namespace trainbench::worker::libtorch {

struct Score {
  Tensor loss;     // It is summed over the targets.
  Tensor guesses;  // These are the likeliest labels, if there are any.
};

// `head` is the layer's weight and any bias. To train, give the `seed` with which the loss's
// backward pass will start: each chunk's gradients are then computed while its logits are at hand.
// `mark` may be null.
Score ScoreInChunks(const Tensor& hidden, const Tensors& head, const Tensor& labels,
                    const Tensor& seed, const LayerOptions& options, const PhaseMark& mark);

}  // namespace trainbench::worker::libtorch
