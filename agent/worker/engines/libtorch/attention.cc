#include "agent/worker/engines/libtorch/attention.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <ATen/ops/tensor.h>

namespace trainbench::worker::libtorch {
namespace {

// Projects `x` with `count` of the three parts of the packed weights, and splits each into heads.
Tensors Project(const Tensor& x, const Tensors& weights, int64_t first, int64_t count,
                int64_t heads) {
  const int64_t width = x.size(2);
  const auto part = [&](const Tensor& all) {
    return count == 3 ? all : all.narrow(0, first * width, count * width);
  };
  Tensors parts = at::linear(x, part(weights[0]), part(weights[1]))
                      .view({x.size(0), x.size(1), count, heads, width / heads})
                      .unbind(2);
  for (Tensor& one : parts) one = one.transpose(1, 2);
  return parts;
}

class Grouped {
 public:
  Grouped(const model::GroupedAttention& op, int64_t steps, const Tensors& weights,
          const LayerOptions& options)
      : op_(op), weights_(weights) {
    if (op.window > 0)
      mask_ = at::ones({steps, steps}, options.weights.dtype(at::kBool)).tril().triu(1 - op.window);
    if (op.frequencies.empty()) return;
    const Tensor half =
        at::arange(steps, options.weights).outer(at::tensor(op.frequencies, options.weights));
    const Tensor angles = at::cat({half, half}, 1).unsqueeze(1);
    cosines_ = angles.cos().mul(op.rotary_scale);
    sines_ = angles.sin().mul(op.rotary_scale);
  }

  Tensor operator()(const Tensors& in, bool training) const {
    const auto project = [&](int part) {
      return at::linear(in[0], weights_[part], op_.input_bias ? weights_[4 + part] : Tensor())
          .unflatten(2, {-1, op_.head_size});
    };
    const Tensor mixed = at::scaled_dot_product_attention(
        Turn(project(0), weights_.end()[-2]).transpose(1, 2),
        Turn(project(1), weights_.back()).transpose(1, 2), project(2).transpose(1, 2), mask_,
        training ? op_.dropout : 0, /*is_causal=*/!mask_, {},
        /*enable_gqa=*/op_.key_heads < op_.heads);
    return at::linear(mixed.transpose(1, 2).flatten(2), weights_[3],
                      op_.output_bias ? weights_[op_.input_bias ? 7 : 4] : Tensor());
  }

 private:
  // `x` is [batch, steps, heads, head size].
  Tensor Turn(Tensor x, const Tensor& norm_weight) const {
    if (op_.norm_epsilon > 0) x = RmsNorm(x, norm_weight, op_.norm_epsilon);
    if (!cosines_.defined()) return x;
    const Tensors halves = x.chunk(2, -1);
    return x.mul(cosines_).add(at::cat({halves[1].neg(), halves[0]}, -1).mul(sines_));
  }

  model::GroupedAttention op_;
  Tensors weights_;
  std::optional<Tensor> mask_;
  Tensor cosines_;
  Tensor sines_;
};

}  // namespace

Layer MakeAttention(const model::Attention& op, const Tensors& weights) {
  return [op, weights](const Tensors& in, bool training) {
    Tensors parts = Project(in[0], weights, 0, in.size() == 1 ? 3 : 1, op.heads);
    if (in.size() == 2) {
      for (const Tensor& part : Project(in[1], weights, 1, 2, op.heads)) parts.push_back(part);
    }
    const Tensor mixed = at::scaled_dot_product_attention(
        parts[0], parts[1], parts[2], {}, training ? op.dropout : 0, op.causal,
        op.scale > 0 ? std::optional(op.scale) : std::nullopt);
    return at::linear(mixed.transpose(1, 2).flatten(2), weights[2], weights[3]);
  };
}

Layer MakeAttention(const model::GroupedAttention& op, int64_t steps, const Tensors& weights,
                    const LayerOptions& options) {
  return Grouped(op, steps, weights, options);
}

}  // namespace trainbench::worker::libtorch
