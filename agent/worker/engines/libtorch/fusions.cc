#include "agent/worker/engines/libtorch/autograd.h"
#include "agent/worker/engines/libtorch/cpu/functions.h"
#include "agent/worker/engines/libtorch/cpu/images.h"
#include "agent/worker/engines/libtorch/cpu/processor.h"
#include "agent/worker/engines/libtorch/fused.h"
#include "agent/worker/engines/libtorch/layers.h"
#include "agent/worker/operators.h"

namespace trainbench::worker::libtorch {
namespace {

using model::Function;

// Beyond these, oneDNN's own convolutions are quicker.
constexpr int64_t kMostBlockChannels = 32, kMostProductPixels = 64;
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
  // Returns the type for a norm's result: the low one, if its reader would cast it to that anyway.
  at::ScalarType NormType() const {
    const bool multiplied = At<model::Dense>(1) || At<model::GatedDense>(1) ||
                            At<model::Attention>(1) || At<model::GroupedAttention>(1);
    return multiplied && options_.low_type ? *options_.low_type
                                           : options_.weights.dtype().toScalarType();
  }
  bool HasWholeLinesOfChannels() const {
    return (*this)[0].shape.size() == 3 && (*this)[0].shape[0] % kLine == 0;
  }
  // Returns the input of an Add that is not the operator before it.
  int OtherInput(int at) const {
    const std::vector<int>& inputs = (*this)[at].inputs;
    return inputs[inputs[0] == first_ + at - 1 ? 1 : 0];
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
  if (!conv || !chain.ReluAt(1) || !pool || !HasCpuKernels(chain.Options())) return {};
  const Tensors state = chain.State(0);
  const auto [filters, kernel, stride, pad, bias] = *conv;
  if (stride != 1 || !bias || filters % kLine != 0 || state[0].size(1) > kMostBlockChannels ||
      !IsTwoByTwo(*pool)) {
    return std::nullopt;
  }
  const Layer layer = [state, pad = pad, bf16 = !chain.OnCpuInFloat()](const Tensors& in,
                                                                       bool /*training*/) {
    return FusedConvBlock(in[0], state[0], state[1], pad, bf16);
  };
  return Fusion{layer, 3, "convolution, ReLU and pooling in one kernel"};
}

std::optional<Fusion> ConvOnCpu(const Chain& chain) {
  const auto* conv = chain.At<model::Conv>(0);
  if (!conv || !HasOwnProducts(chain.Options())) return std::nullopt;
  const auto [filters, kernel, stride, pad, bias] = *conv;
  const Layer layer = MakeConvOnCpu({filters, kernel, stride, pad, bias}, chain.InputShape(),
                                    chain[0].shape, chain.State(0), !chain.OnCpuInFloat());
  const bool relu = chain.ReluAt(1) && !chain.At<model::MaxPool>(2);
  return Fusion{relu ? ThenReluInPlace(layer) : layer, relu ? 2 : 1,
                "convolutions read their windows in place"};
}

std::optional<Fusion> BatchNormOnCpu(const Chain& chain) {
  const auto* op = chain.At<model::BatchNorm>(0);
  if (!op || !HasCpuKernels(chain.Options()) || !chain.HasWholeLinesOfChannels()) return {};
  const auto [epsilon, momentum] = *op;
  const bool adds = chain.At<model::Add>(1) != nullptr, relu = chain.ReluAt(1 + adds);
  return Fusion{MakeBatchNormOnCpu({epsilon, momentum}, chain.State(0), relu), 1 + adds + relu,
                "batch norm, residual and ReLU in one kernel",
                adds ? std::vector{chain.OtherInput(1)} : std::vector<int>()};
}

// Returns the quickest form of the max pool at that place, which only a ReLU may precede.
Layer TunedMaxPool(const Chain& chain, int at) {
  const auto [kernel, stride, pad] = *chain.At<model::MaxPool>(at);
  if (!HasCpuKernels(chain.Options()) || !chain.HasWholeLinesOfChannels() ||
      kernel * kernel >= kNoWinner)
    return chain.Eager(at);
  return MakeMaxPoolOnCpu({kernel, stride, pad}, chain.InputShape(), chain[at].shape);
}

std::optional<Fusion> MaxPoolOnCpu(const Chain& chain) {
  if (!chain.At<model::MaxPool>(0) || !HasCpuKernels(chain.Options()) ||
      !chain.HasWholeLinesOfChannels())
    return {};
  return Fusion{TunedMaxPool(chain, 0), 1, "max pool with 16-bit indices"};
}

std::optional<Fusion> SmallConvOnCpu(const Chain& chain) {
  const auto* conv = chain.At<model::Conv>(0);
  if (!conv || !chain.OnCpuInFloat()) return std::nullopt;
  const Tensors state = chain.State(0);
  if (chain[0].shape[1] * chain[0].shape[2] > kMostProductPixels) return std::nullopt;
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
  const Layer layer = [weight = chain.State(0)[0], epsilon = epsilon, options = chain.Options(),
                       type = chain.NormType()](const Tensors& in, bool /*training*/) {
    return TunedRmsNorm(in[0], weight, epsilon, options, type);
  };
  return Fusion{layer, 1, "fused RMSNorm"};
}

std::optional<Fusion> LayerNormInOneKernel(const Chain& chain) {
  const auto* op = chain.At<model::LayerNorm>(0);
  if (!op ||
      !(HasCpuKernels(chain.Options()) || FitsGpuNorm(chain.Options(), chain[0].shape.back())))
    return std::nullopt;
  const auto [epsilon] = *op;
  const Layer layer = [state = chain.State(0), epsilon = epsilon, type = chain.NormType(),
                       gpu = chain.Options().gpu](const Tensors& in, bool /*training*/) {
    return gpu ? NormOnGpu(*gpu, in[0], state[0], state[1], epsilon, type)
               : FusedNorm(in[0], state[0], state[1], epsilon, type);
  };
  return Fusion{layer, 1, "fused LayerNorm"};
}

std::optional<Fusion> GateInOneProduct(const Chain& chain) {
  const auto* op = chain.At<model::GatedDense>(0);
  if (!op) return std::nullopt;
  const auto [units, bias, function] = *op;
  const Tensors state = chain.State(0);
  const JoinedWeights weight({state[0], state[bias ? 2 : 1]});
  const JoinedWeights biases(bias ? Tensors{state[1], state[3]} : Tensors());
  const Layer layer = [weight, biases, function = function, options = chain.Options()](
                          const Tensors& in, bool /*training*/) {
    const Tensor both = Linear(in[0], weight.Whole(WeightType(options)),
                               biases.Whole(WeightType(options)), options);
    if (HasCpuKernels(options)) return FusedActivation({function}, both, /*gated=*/true);
    if (FitsGpuKernels(options, both.size(-1) / 2))
      return GateOnGpu(*options.gpu, {function}, both);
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
  if (!op || !HasCpuKernels(chain.Options()) || chain[0].shape.size() > 2) return std::nullopt;
  const auto [function, slope] = *op;
  if (function != Function::kSilu && function != Function::kGelu && function != Function::kGeluTanh)
    return {};
  const Layer layer = [op = *op](const Tensors& in, bool /*training*/) {
    return FusedActivation(op, in[0], /*gated=*/false);
  };
  return Fusion{layer, 1, "activation from one exponential"};
}

// The maximum commutes with ReLU, which then has a fraction of the values to do.
std::optional<Fusion> PoolBeforeRelu(const Chain& chain) {
  if (!chain.ReluAt(0) || !chain.At<model::MaxPool>(1)) return std::nullopt;
  return Fusion{ThenReluInPlace(TunedMaxPool(chain, 1)), 2, "pooling before ReLU"};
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
  for (const auto rule : {ConvBlockOnCpu, ConvOnCpu, SmallConvOnCpu, BatchNormOnCpu, MaxPoolOnCpu,
                          LayerNormInOneKernel, TanhRecurrenceOnCpu, SmallDenseOnCpu,
                          SmallAttentionOnCpu, RmsNormInOneKernel, GateInOneProduct,
                          ProjectionsInOneProduct, ActivationOnCpu, PoolBeforeRelu, ReluInPlace}) {
    if (auto fusion = rule(chain)) return fusion;
  }
  return std::nullopt;
}

}  // namespace trainbench::worker::libtorch
