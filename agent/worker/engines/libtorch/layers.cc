#include "agent/worker/engines/libtorch/layers.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/_cudnn_rnn_flatten_weight.h>
#include <ATen/ops/adaptive_avg_pool2d.h>
#include <ATen/ops/avg_pool2d.h>
#include <ATen/ops/batch_norm.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/conv2d.h>
#include <ATen/ops/cudnn_is_acceptable.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/embedding.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/gru.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/leaky_relu.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/lstm.h>
#include <ATen/ops/max_pool2d.h>
#include <ATen/ops/rnn_tanh.h>
#include <ATen/ops/silu.h>

#include "agent/worker/engines/libtorch/attention.h"
#include "agent/worker/engines/libtorch/fused.h"

namespace trainbench::worker::libtorch {
namespace {

using model::Cell;

// cuDNN wants all weights of a recurrent layer in one buffer, and else copies them in every call.
void PackForCudnn(const model::Recurrent& op, const Tensors& weights) {
  if (!weights[0].is_cuda() || !at::cudnn_is_acceptable(weights[0])) return;
  const at::NoGradGuard no_grad;
  const int64_t mode = op.cell == Cell::kTanh ? 1 : op.cell == Cell::kLstm ? 2 : 3;
  at::_cudnn_rnn_flatten_weight(weights, 4, weights[0].size(1), mode, op.units, 0, op.layers,
                                /*batch_first=*/true, /*bidirectional=*/false);
}

Tensor Recur(const model::Recurrent& op, const Tensor& x, const Tensors& weights, bool training) {
  const Tensor zero = x.new_zeros({op.layers, x.size(0), op.units});
  const auto call = [&](auto function, const auto& state) {
    return std::get<0>(function(x, state, weights, /*has_biases=*/true, op.layers, /*dropout=*/0.0,
                                training, /*bidirectional=*/false, /*batch_first=*/true));
  };
  if (op.cell == Cell::kLstm) return call(at::_ops::lstm_input::call, Tensors{zero, zero});
  return call(op.cell == Cell::kGru ? at::_ops::gru_input::call : at::_ops::rnn_tanh_input::call,
              zero);
}

// Makes a layer with one input that does the same in training and in evaluation.
template <typename Function>
Layer Plain(const Function& function) {
  return [function](const Tensors& in, bool /*training*/) { return function(in[0]); };
}

struct LayerMaker {
  const model::Shape& shape;
  const Tensors& state;
  const LayerOptions& options;

  Tensor Bias() const { return state.size() > 1 ? state[1] : Tensor(); }

  Layer operator()(const model::Input& /*op*/) const {
    return Plain([](const Tensor& x) { return x; });
  }

  Layer operator()(const model::Dense& /*op*/) const {
    return Plain([w = state[0], b = Bias(), options = options](const Tensor& x) {
      return Linear(x, w, b, options);
    });
  }

  Layer operator()(const model::GatedDense& op) const {
    return Plain([op, s = state](const Tensor& x) {
      const auto project = [&](int part) {
        return op.bias ? at::linear(x, s[2 * part], s[2 * part + 1]) : at::linear(x, s[part]);
      };
      return Activate({op.function}, project(0)).mul(project(1));
    });
  }

  Layer operator()(const model::Conv& op) const {
    return Plain([op, w = state[0], b = Bias()](const Tensor& x) {
      return at::conv2d(x, w, b, op.stride, op.pad);
    });
  }

  Layer operator()(const model::MaxPool& op) const {
    return Plain([op](const Tensor& x) { return at::max_pool2d(x, op.kernel, op.stride, op.pad); });
  }

  Layer operator()(const model::AvgPool& op) const {
    return Plain([op](const Tensor& x) { return at::avg_pool2d(x, op.kernel, op.stride); });
  }

  Layer operator()(const model::AdaptiveAvgPool& op) const {
    return Plain([op](const Tensor& x) { return at::adaptive_avg_pool2d(x, {op.size, op.size}); });
  }

  Layer operator()(const model::BatchNorm& op) const {
    return [op, s = state](const Tensors& in, bool training) {
      // One value for each channel has no variance, so such a batch uses the running statistics.
      const bool measurable = in[0].numel() > in[0].size(1);
      return at::batch_norm(in[0], s[0], s[1], s[2], s[3], training && measurable, op.momentum,
                            op.epsilon, /*cudnn_enabled=*/true);
    };
  }

  Layer operator()(const model::LayerNorm& op) const {
    return Plain([op, s = state](const Tensor& x) {
      return at::layer_norm(x, {x.size(-1)}, s[0], s[1], op.epsilon);
    });
  }

  Layer operator()(const model::RmsNorm& op) const {
    return Plain([op, w = state[0]](const Tensor& x) { return NormByRms(x, w, op.epsilon); });
  }

  Layer operator()(const model::Dropout& op) const {
    return [rate = op.rate](const Tensors& in, bool training) {
      return at::dropout(in[0], rate, training);
    };
  }

  Layer operator()(const model::Activation& op) const {
    return Plain([op](const Tensor& x) { return Activate(op, x); });
  }

  Layer operator()(const model::Embedding& op) const {
    return Plain(
        [op, w = state[0]](const Tensor& tokens) { return at::embedding(w, tokens, op.padding); });
  }

  Layer operator()(const model::Positions& op) const {
    if (op.learned) {
      return Plain([w = state[0]](const Tensor& x) {
        return x.add(w.size(0) == x.size(1) ? w : w.narrow(0, 0, x.size(1)));
      });
    }
    std::vector<double> values = model::SinusoidTable(shape[0], shape[1]);
    const Tensor table = at::from_blob(values.data(), shape, at::kDouble)
                             .to(options.weights, /*non_blocking=*/false, /*copy=*/true);
    return Plain([table](const Tensor& x) { return x.add(table); });
  }

  Layer operator()(const model::ClassToken& /*op*/) const {
    return Plain(
        [w = state[0]](const Tensor& x) { return at::cat({w.expand({x.size(0), -1, -1}), x}, 1); });
  }

  Layer operator()(const model::Recurrent& op) const {
    PackForCudnn(op, state);
    // Given floats, a CPU picks oneDNN's LSTM before autocast lowers them to a type that it may
    // lack.
    const auto cast = options.weights.device().is_cpu() ? options.low_type : std::nullopt;
    return [op, cast, weights = state](const Tensors& in, bool training) {
      return Recur(op, cast ? in[0].to(*cast) : in[0], weights, training);
    };
  }

  Layer operator()(const model::Attention& op) const { return MakeAttention(op, state, options); }

  Layer operator()(const model::GroupedAttention& op) const {
    return MakeAttention(op, shape[0], state, options);
  }

  Layer operator()(const model::Add& /*op*/) const {
    return [](const Tensors& in, bool /*training*/) { return in[0].add(in[1]); };
  }

  Layer operator()(const model::Concatenate& /*op*/) const {
    return [](const Tensors& in, bool /*training*/) { return at::cat(in, 1); };
  }

  Layer operator()(const model::Reshape& /*op*/) const {
    model::Shape batched = shape;
    batched.insert(batched.begin(), -1);
    return Plain([batched](const Tensor& x) { return x.reshape(batched); });
  }

  Layer operator()(const model::Transpose& /*op*/) const {
    return Plain([](const Tensor& x) { return x.transpose(1, 2); });
  }

  Layer operator()(const model::Select& op) const {
    return Plain([op](const Tensor& x) { return x.select(1, op.step); });
  }
};

}  // namespace

Tensor Activate(const model::Activation& op, const Tensor& x) {
  switch (op.function) {
    case model::Function::kRelu:
      return x.relu();
    case model::Function::kLeakyRelu:
      return at::leaky_relu(x, op.slope);
    case model::Function::kGelu:
      return at::gelu(x);
    case model::Function::kGeluTanh:
      return at::gelu(x, "tanh");
    case model::Function::kSilu:
      return at::silu(x);
    case model::Function::kTanh:
      return x.tanh();
    case model::Function::kSigmoid:
      break;
  }
  return x.sigmoid();
}

Tensor NormByRms(const Tensor& x, const Tensor& weight, double epsilon) {
  const Tensor wide = x.to(weight.scalar_type());
  return weight.mul(wide.mul(wide.pow(2).mean(-1, true).add(epsilon).rsqrt()).to(x.scalar_type()));
}

Layer MakeLayer(const model::Operator& op, const Tensors& state, const LayerOptions& options) {
  return std::visit(LayerMaker{op.shape, state, options}, op.operation);
}

}  // namespace trainbench::worker::libtorch
