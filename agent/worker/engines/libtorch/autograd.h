// Gives a tensor a gradient of our own making.
#pragma once

#include <functional>

#include "agent/worker/engines/libtorch/tensors.h"

namespace trainbench::worker::libtorch {

// Given the gradient of the output, it returns those of the inputs, of which any may be undefined.
using Backward = std::function<Tensors(const Tensor& gradient)>;

// Returns the values of `output`, which was computed outside autograd, as a function of `inputs`.
// What `backward` holds is freed once it has run.
Tensor WithGradient(const Tensor& output, const Tensors& inputs, Backward backward);

// Says for each input whether the backward pass wants its gradient.
using Needed = std::vector<bool>;
using PartialBackward = std::function<Tensors(const Tensor& gradient, const Needed& needed)>;

// Does the same for a function whose gradients cost enough to leave some out.
Tensor WithNeededGradients(const Tensor& output, const Tensors& inputs, PartialBackward backward);

// Returns compute(inputs, false) and keeps only the inputs. The backward pass calls
// compute(inputs, true), which must give the same. `weights` are all others that it reads, once
// each.
Tensor Recomputed(const std::function<Tensor(const Tensors& inputs, bool again)>& compute,
                  const Tensors& inputs, const Tensors& weights);

// Lays weights of one width end to end in memory, so that one product serves them all.
class JoinedWeights {
 public:
  // It moves the parts, and forgets their values. Without any, it stands for a missing bias.
  explicit JoinedWeights(Tensors parts);

  // Returns all as one tensor, which is a copy only if it gets another type.
  Tensor Whole(std::optional<at::ScalarType> type) const;

 private:
  Tensors parts_;
  std::vector<int64_t> rows_;
  Tensor whole_;
};

}  // namespace trainbench::worker::libtorch
