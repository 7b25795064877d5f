#include "agent/worker/engines/libtorch/attention.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>

#include "agent/worker/engines/libtorch/autograd.h"
#include "agent/worker/engines/libtorch/fused.h"

namespace trainbench::worker::libtorch {
namespace {

// Projects `x` with `count` of the three parts of the packed weights, and splits each into heads.
Tensors Project(const Tensor& x, const Tensors& weights, int64_t first, int64_t count,
                int64_t heads, const LayerOptions& options) {
  const int64_t width = x.size(2);
  const auto part = [&](const Tensor& all) {
    return count == 3 ? all : all.narrow(0, first * width, count * width);
  };
  Tensors parts = Linear(x, part(weights[0]), part(weights[1]), options)
                      .view({x.size(0), x.size(1), count, heads, width / heads})
                      .unbind(2);
  for (Tensor& one : parts) one = one.transpose(1, 2);
  return parts;
}

// What the stock and the tuned form of GroupedAttention share.
class Grouped {
 protected:
  Grouped(const model::GroupedAttention& op, int64_t steps, Tensors weights,
          const LayerOptions& options)
      : op_(op),
        weights_(std::move(weights)),
        options_(options),
        repeats_keys_(!options.on_cpu && (op.window > 0 || !options.low_type)) {
    if (op.window > 0)
      mask_ = at::ones({steps, steps}, options.weights.dtype(at::kBool)).tril().triu(1 - op.window);
    if (op.frequencies.empty()) return;
    const Tensor frequencies = at::tensor(op.frequencies, at::kDouble).to(options.weights);
    const Tensor angles = at::arange(steps, options.weights).outer(frequencies);
    cosines_ = angles.cos().mul(op.rotary_scale);
    sines_ = angles.sin().mul(op.rotary_scale);
  }

  const Tensor& QueryNorm() const { return weights_.end()[-2]; }
  const Tensor& KeyNorm() const { return weights_.back(); }

  // The three are [batch, steps, heads, head size].
  Tensor Attend(const Tensor& queries, const Tensor& keys, const Tensor& values,
                bool training) const {
    const int64_t group = op_.heads / op_.key_heads;
    const auto by_head = [&](const Tensor& x) {
      if (!repeats_keys_) return x.transpose(1, 2);
      return x.unsqueeze(3).expand({-1, -1, -1, group, -1}).flatten(2, 3).transpose(1, 2);
    };
    const Tensor mixed = at::scaled_dot_product_attention(
        queries.transpose(1, 2), by_head(keys), by_head(values), mask_, training ? op_.dropout : 0,
        /*is_causal=*/!mask_, {}, /*enable_gqa=*/group > 1 && !repeats_keys_);
    return Output(mixed.transpose(1, 2).flatten(2));
  }

  Tensor Output(const Tensor& mixed) const {
    return Linear(mixed, weights_[3], op_.output_bias ? weights_[op_.input_bias ? 7 : 4] : Tensor(),
                  options_);
  }

  model::GroupedAttention op_;
  Tensors weights_;
  LayerOptions options_;
  // CUDA's kernel for masks and for fp32 takes no groups, and the last resort keeps every score.
  bool repeats_keys_;
  std::optional<Tensor> mask_;
  Tensor cosines_;  // This and the next are [steps, head size / 2], or undefined.
  Tensor sines_;
};

// It makes the calls of transformers' LlamaAttention.
class StockGrouped : Grouped {
 public:
  StockGrouped(const model::GroupedAttention& op, int64_t steps, const Tensors& weights,
               const LayerOptions& options)
      : Grouped(op, steps, weights, options) {
    if (!cosines_.defined()) return;
    for (Tensor* table : {&cosines_, &sines_}) *table = table->repeat({1, 2}).unsqueeze(1);
  }

  Tensor operator()(const Tensors& in, bool training) const {
    const auto project = [&](int part) {
      return at::linear(in[0], weights_[part], op_.input_bias ? weights_[4 + part] : Tensor())
          .unflatten(2, {-1, op_.head_size});
    };
    return Attend(Turn(project(0), QueryNorm()), Turn(project(1), KeyNorm()), project(2), training);
  }

 private:
  Tensor Turn(Tensor x, const Tensor& norm_weight) const {
    if (op_.norm_epsilon > 0) x = NormByRms(x, norm_weight, op_.norm_epsilon);
    if (!cosines_.defined()) return x;
    const Tensors halves = x.chunk(2, -1);
    return x.mul(cosines_).add(at::cat({halves[1].neg(), halves[0]}, -1).mul(sines_));
  }
};

// It projects with one product, and turns queries and keys together.
class TunedGrouped : Grouped {
 public:
  TunedGrouped(const model::GroupedAttention& op, int64_t steps, const Tensors& weights,
               const LayerOptions& options)
      : Grouped(op, steps, weights, options),
        weight_({weights[0], weights[1], weights[2]}),
        bias_(op.input_bias ? Tensors{weights[4], weights[5], weights[6]} : Tensors()),
        turns_in_place_(cosines_.defined() &&
                        (HasCpuKernels(options) || FitsGpuKernels(options, cosines_.size(1)))) {
    if (turns_in_place_ || !cosines_.defined()) return;
    cosines_ = cosines_.view({steps, 1, 1, -1});
    sines_ = at::stack({sines_.neg(), sines_}, 1).unsqueeze(1);
  }

  Tensor operator()(const Tensors& in, bool training) const {
    const model::Shape by_head = {in[0].size(0), in[0].size(1), -1, op_.head_size};
    const model::Shape sizes = {op_.heads, op_.key_heads, op_.key_heads};
    Tensor all = Linear(in[0].flatten(0, 1), weight_.Whole(WeightType(options_)),
                        bias_.Whole(WeightType(options_)), options_);
    if (op_.norm_epsilon > 0) {
      const Tensors parts = all.view(by_head).split_with_sizes(sizes, 2);
      const auto norm = [&](const Tensor& x, const Tensor& weight) {
        return TunedRmsNorm(x, weight, op_.norm_epsilon, options_, weight.scalar_type());
      };
      all = at::cat({norm(parts[0], QueryNorm()), norm(parts[1], KeyNorm()), parts[2]}, 2)
                .view(all.sizes());
    }
    const int64_t turned = op_.heads + op_.key_heads;
    if (turns_in_place_) {
      all = options_.gpu ? RotationOnGpu(*options_.gpu, all, turned, cosines_, sines_)
                         : FusedRotation(all, turned, cosines_, sines_);
    }
    if (FitsAttentionKernel(options_, in[0].size(1), op_.dropout)) {
      return Output(FusedAttention(all.view({in[0].size(0), in[0].size(1), -1}),
                                   {.heads = op_.heads,
                                    .key_heads = op_.key_heads,
                                    .head_size = op_.head_size,
                                    .scale = 1 / std::sqrt(static_cast<float>(op_.head_size)),
                                    .causal = true,
                                    .window = op_.window,
                                    .bf16 = options_.low_type.has_value()}));
    }
    if (turns_in_place_ || !cosines_.defined()) {
      const Tensors parts = all.view(by_head).split_with_sizes(sizes, 2);
      return Attend(parts[0], parts[1], parts[2], training);
    }
    const Tensors parts = all.view(by_head).split_with_sizes({turned, op_.key_heads}, 2);
    const Tensor pairs = parts[0].unflatten(3, {2, -1});
    const Tensors both = pairs.mul(cosines_)
                             .addcmul_(pairs.flip(3), sines_)
                             .flatten(3)
                             .split_with_sizes({op_.heads, op_.key_heads}, 2);
    return Attend(both[0], both[1], parts[1], training);
  }

 private:
  JoinedWeights weight_;
  JoinedWeights bias_;
  bool turns_in_place_;
};

}  // namespace

Layer MakeAttention(const model::Attention& op, const Tensors& weights,
                    const LayerOptions& options) {
  return [op, weights, options](const Tensors& in, bool training) {
    if (in.size() == 1 && FitsAttentionKernel(options, in[0].size(1), op.dropout)) {
      const int64_t size = in[0].size(2) / op.heads;
      const Tensor mixed = FusedAttention(
          Linear(in[0], weights[0], weights[1], options),
          {.heads = op.heads,
           .key_heads = op.heads,
           .head_size = size,
           .scale = static_cast<float>(op.scale > 0 ? op.scale : 1 / std::sqrt(size)),
           .causal = op.causal,
           .bf16 = options.low_type.has_value()});
      return Linear(mixed, weights[2], weights[3], options);
    }
    Tensors parts = Project(in[0], weights, 0, in.size() == 1 ? 3 : 1, op.heads, options);
    if (in.size() == 2) {
      for (const Tensor& part : Project(in[1], weights, 1, 2, op.heads, options))
        parts.push_back(part);
    }
    const Tensor mixed = at::scaled_dot_product_attention(
        parts[0], parts[1], parts[2], {}, training ? op.dropout : 0, op.causal,
        op.scale > 0 ? std::optional(op.scale) : std::nullopt);
    return Linear(mixed.transpose(1, 2).flatten(2), weights[2], weights[3], options);
  };
}

Layer MakeAttention(const model::GroupedAttention& op, int64_t steps, const Tensors& weights,
                    const LayerOptions& options) {
  if (options.tuned) return TunedGrouped(op, steps, weights, options);
  return StockGrouped(op, steps, weights, options);
}

}  // namespace trainbench::worker::libtorch
