#include <ATen/ops/linear.h>

#include "agent/worker/engines/libtorch/autograd.h"
#include "agent/worker/engines/libtorch/cpu/functions.h"
#include "agent/worker/engines/libtorch/cpu/processor.h"
#include "agent/worker/engines/libtorch/layers.h"
#include "agent/worker/engines/libtorch/norms.h"
#include "agent/worker/operators.h"

namespace trainbench::worker::libtorch {
namespace {

using model::Function;

// Beyond these, oneDNN's own convolutions are quicker.
constexpr int64_t kMostBlockChannels = 32, kMostProductPixels = 64, kMostSlowProductPixels = 4;
// Beyond this, a recurrent layer's weights no longer stay in a core's cache.
constexpr int64_t kMostRecurrentUnits = 256;

// The operators from one on, for as long as each feeds only the next.
class Chain {
 public:
  Chain(const model::Network& network, const std::vector<bool>& feeds_only_next, int first,
        const std::vector<Tensors>& state, const LayerOptions& options)
      : network_(network), first_(first), state_(state), options_(options) {
    constexpr int kLongestFusion = 3;
    while (length_ < kLongestFusion && feeds_only_next[first + length_ - 1]) ++length_;
  }

  const model::Operator& operator[](int at) const { return network_.operators[first_ + at]; }
  template <typename Kind>
  const Kind* At(int at) const {
    return at < length_ ? As<Kind>((*this)[at]) : nullptr;
  }
  bool ReluAt(int at) const { return at < length_ && Applies((*this)[at], Function::kRelu); }
  bool OnCpuInFloat() const {
    return options_.on_cpu && options_.weights.dtype() == at::kFloat && !options_.low_type;
  }
  const LayerOptions& Options() const { return options_; }
  const model::Shape& InputShape() const { return network_.operators[(*this)[0].inputs[0]].shape; }
  Tensors State(int at) const { return state_[first_ + at]; }
  Layer Eager(int at) const { return MakeLayer((*this)[at], State(at), options_); }

 private:
  const model::Network& network_;
  int first_;
  const std::vector<Tensors>& state_;
  const LayerOptions& options_;
  int length_ = 1;
};

Layer ThenReluInPlace(Layer layer) {
  return [layer = std::move(layer)](const Tensors& in, bool training) {
    return layer(in, training).relu_();
  };
}

// The rules that use kernels of our own bind every field of their layer. A new field then fails to
// compile, until its rule computes it or declines.

std::optional<Fusion> ConvBlockOnCpu(const Chain& chain) {
  const auto* conv = chain.At<model::Conv>(0);
  const auto* pool = chain.At<model::MaxPool>(2);
  if (!conv || !chain.ReluAt(1) || !pool || !chain.OnCpuInFloat() || !FusedKernelsPay()) return {};
  const Tensors state = chain.State(0);
  const auto [filters, kernel, stride, pad, bias] = *conv;
  if (stride != 1 || !bias || filters % kLine != 0 || state[0].size(1) > kMostBlockChannels ||
      !IsTwoByTwo(*pool)) {
    return std::nullopt;
  }
  const Layer layer = [state, pad = pad](const Tensors& in, bool /*training*/) {
    return FusedConvBlock(in[0], state[0], state[1], pad);
  };
  return Fusion{layer, 3, "convolution, ReLU and pooling in one kernel"};
}

std::optional<Fusion> SmallConvOnCpu(const Chain& chain) {
  const auto* conv = chain.At<model::Conv>(0);
  if (!conv || !chain.OnCpuInFloat()) return std::nullopt;
  const Tensors state = chain.State(0);
  const int64_t most = BlasLagsBehind() ? kMostSlowProductPixels : kMostProductPixels;
  if (chain[0].shape[1] * chain[0].shape[2] > most) return std::nullopt;
  const auto [filters, kernel, stride, pad, bias] = *conv;
  const bool mostly_padding = 2 * chain.InputShape()[1] * chain.InputShape()[2] < kernel * kernel;
  const auto compute = mostly_padding ? ConvByPixels : ConvAsProduct;
  const Layer layer = [state, compute, op = *conv](const Tensors& in, bool /*training*/) {
    return compute(in[0], state[0], op.bias ? std::optional(state[1]) : std::nullopt, op);
  };
  return Fusion{layer, 1, "convolutions of small images as matrix products"};
}

std::optional<Fusion> TanhRecurrenceOnCpu(const Chain& chain) {
  const auto* op = chain.At<model::Recurrent>(0);
  if (!op || !chain.OnCpuInFloat() || !FusedKernelsPay()) return {};
  const auto [cell, units, layers] = *op;
  if (cell != model::Cell::kTanh || units % kLine != 0 || units > kMostRecurrentUnits) return {};
  const Layer layer = [state = chain.State(0)](const Tensors& in, bool /*training*/) {
    return FusedTanhRecurrence(in[0], state);
  };
  return Fusion{layer, 1, "recurrence in one kernel"};
}

std::optional<Fusion> SmallDenseOnCpu(const Chain& chain) {
  const auto* op = chain.At<model::Dense>(0);
  if (!op || !chain.OnCpuInFloat() || !FusedKernelsPay()) return {};
  const auto [units, bias] = *op;
  if (!bias || chain[0].shape.size() != 2 || !FitsDenseKernel(chain.State(0)[0])) return {};
  const bool relu = chain.ReluAt(1);
  const Layer layer = [state = chain.State(0), relu](const Tensors& in, bool /*training*/) {
    return FusedDense(in[0], state[0], state[1], relu);
  };
  return Fusion{layer, relu ? 2 : 1, "small dense layers of sequences in one kernel"};
}

std::optional<Fusion> SmallAttentionOnCpu(const Chain& chain) {
  const auto* op = chain.At<model::Attention>(0);
  if (!op || !chain.OnCpuInFloat() || !FusedKernelsPay()) return {};
  const auto [heads, causal, dropout, scale] = *op;
  if (chain[0].inputs.size() > 1 || dropout > 0 || scale > 0) return {};
  const int64_t steps = chain[0].shape[0], width = chain[0].shape[1] / heads;
  if (width % kLine != 0 || width > kLargestHead || steps > kLargestHead) return std::nullopt;
  const Layer layer = [state = chain.State(0), op = *op](const Tensors& in, bool /*training*/) {
    return FusedSelfAttention(in[0], state, op);
  };
  return Fusion{layer, 1, "attention in one kernel"};
}

std::optional<Fusion> RmsNormInOneKernel(const Chain& chain) {
  const auto* op = chain.At<model::RmsNorm>(0);
  if (!op) return std::nullopt;
  const auto [epsilon] = *op;
  const bool may_lower = chain.At<model::Dense>(1) || chain.At<model::GatedDense>(1) ||
                         chain.At<model::GroupedAttention>(1);
  const Layer layer = [weight = chain.State(0)[0], epsilon = epsilon, options = chain.Options(),
                       may_lower](const Tensors& in, bool /*training*/) {
    return TunedRmsNorm(in[0], weight, epsilon, options, may_lower);
  };
  return Fusion{layer, 1, "fused RMSNorm"};
}

std::optional<Fusion> GateInOneProduct(const Chain& chain) {
  const auto* op = chain.At<model::GatedDense>(0);
  if (!op) return std::nullopt;
  const auto [units, bias, function] = *op;
  const Tensors state = chain.State(0);
  const JoinedWeights weight({state[0], state[bias ? 2 : 1]});
  const JoinedWeights biases(bias ? Tensors{state[1], state[3]} : Tensors());
  const bool fused = HasLanguageKernels(chain.Options()) && FitsActivationKernel(function, units);
  const Layer layer = [weight, biases, fused, function = function, type = chain.Options().low_type](
                          const Tensors& in, bool /*training*/) {
    const Tensor both = at::linear(in[0], weight.Whole(type), biases.Whole(type));
    if (fused) return FusedActivation(function, both, /*gated=*/true);
    const Tensors halves = both.chunk(2, -1);
    return Activate({function}, halves[0]).mul(halves[1]);
  };
  return Fusion{layer, 1, "gate and up projection in one product"};
}

std::optional<Fusion> ProjectionsInOneProduct(const Chain& chain) {
  if (!chain.At<model::GroupedAttention>(0)) return std::nullopt;
  return Fusion{chain.Eager(0), 1, "queries, keys and values in one product"};
}

std::optional<Fusion> ActivationOnCpu(const Chain& chain) {
  const auto* op = chain.At<model::Activation>(0);
  if (!op || !HasLanguageKernels(chain.Options()) || chain[0].shape.size() > 2 ||
      !FitsActivationKernel(op->function, chain[0].shape.back())) {
    return std::nullopt;
  }
  const Layer layer = [function = op->function](const Tensors& in, bool /*training*/) {
    return FusedActivation(function, in[0], /*gated=*/false);
  };
  return Fusion{layer, 1, "activation from one exponential"};
}

// The maximum commutes with ReLU, which then has a fraction of the values to do.
std::optional<Fusion> PoolBeforeRelu(const Chain& chain) {
  if (!chain.ReluAt(0) || !chain.At<model::MaxPool>(1)) return std::nullopt;
  return Fusion{ThenReluInPlace(chain.Eager(1)), 2, "pooling before ReLU"};
}

// It may follow only operators whose output is a new tensor that their gradient does not need.
std::optional<Fusion> ReluInPlace(const Chain& chain) {
  const bool overwritable = chain.At<model::Conv>(0) || chain.At<model::BatchNorm>(0) ||
                            chain.At<model::Add>(0) || chain.At<model::Dense>(0);
  if (!overwritable || !chain.ReluAt(1) || chain.At<model::MaxPool>(2)) return std::nullopt;
  Layer layer = ThenReluInPlace(chain.Eager(0));
  if (chain.At<model::Dense>(0) && chain[0].shape.size() > 1) {
    // Given sequences it would return a view, and autograd copies what is changed through one.
    layer = [layer, steps = chain[0].shape[0]](const Tensors& in, bool training) {
      return layer({in[0].flatten(0, 1)}, training).unflatten(0, {-1, steps});
    };
  }
  return Fusion{layer, 2, "ReLU in place"};
}

}  // namespace

std::optional<Fusion> Fuse(const model::Network& network, const std::vector<bool>& feeds_only_next,
                           int first, const std::vector<Tensors>& state,
                           const LayerOptions& options) {
  const Chain chain(network, feeds_only_next, first, state, options);
  for (const auto rule : {ConvBlockOnCpu, SmallConvOnCpu, TanhRecurrenceOnCpu, SmallDenseOnCpu,
                          SmallAttentionOnCpu, RmsNormInOneKernel, GateInOneProduct,
                          ProjectionsInOneProduct, ActivationOnCpu, PoolBeforeRelu, ReluInPlace}) {
    if (auto fusion = rule(chain)) return fusion;
  }
  return std::nullopt;
}

}  // namespace trainbench::worker::libtorch
