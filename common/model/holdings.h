// What each operator keeps in memory for the backward pass.
#pragma once

#include <algorithm>

#include "common/model/layout.h"

namespace trainbench::model {

inline constexpr double kFloat = 4;

// Whether the worker's own kernels compute gates and the loss. One built without nvcc has none for
// a GPU, and holds somewhat more.
inline bool HasOwnGpuKernels(const run::Configuration& configuration) {
  return IsGpu(configuration.device) && configuration.tuning == run::Tuning::kTuned &&
         !TraitsOf(configuration.engine).in_python &&
         configuration.precision != run::Precision::kFp16;
}

// What one operator holds for the backward pass, in bytes for one sample.
struct Holding {
  double output_width = kFloat;  // The bytes of one value of its output.
  bool keeps_input = false;
  bool keeps_output = false;
  double own = 0;      // It keeps this much beside those two.
  double passing = 0;  // It needs this much more while it runs, beside its input and output.
};

// Follows the tensors that PyTorch's operators save, and the types that autocast gives them.
class Holdings {
 public:
  Holdings(const Data& data, const Network& network, const run::Configuration& configuration)
      : data_(data),
        network_(network),
        low_(IsHalf(configuration.precision) ? 2 : kFloat),
        tuned_(configuration.tuning == run::Tuning::kTuned),
        on_gpu_(IsGpu(configuration.device)),
        fuses_gates_(on_gpu_ ? HasOwnGpuKernels(configuration) : tuned_),
        tensor_(configuration.tensor_parallel),
        splits_(SplitsOf(network)) {
    for (const Operator& op : network.operators)
      all_.push_back(std::visit([&](const auto& layer) { return Of(layer, op); }, op.operation));
    for (size_t i = 0; i < all_.size(); ++i) {
      if (!all_[i].keeps_input) continue;
      for (const int input : network.operators[i].inputs) all_[input].keeps_output = true;
    }
  }

  double Output(int op) const {
    const bool sparse = data_.kind == DataKind::kSparse && op == 0;
    return all_[op].output_width * (sparse ? 5 * data_.nonzeros : Values(op));
  }
  double Kept(int op) const { return all_[op].own + (all_[op].keeps_output ? Output(op) : 0); }
  // The gradients of its output and inputs exist together.
  double Passing(int op) const {
    double bytes = all_[op].passing + Output(op);
    for (const int input : network_.operators[op].inputs) bytes += Output(input);
    return bytes;
  }

 private:
  // Counts this rank's part of an output.
  double Values(size_t op) const {
    return Elements(network_.operators[op].shape) / (SplitsOutput(splits_[op]) ? tensor_ : 1);
  }

  // A product keeps its input, or else the lowered copies that autocast makes for its `parts`.
  Holding Product(const Operator& op, double own, int parts = 1) const {
    const int input = op.inputs[0];
    if (all_[input].output_width == low_) return {low_, true, false, own};
    return {low_, false, false, own + low_ * (tuned_ ? 1 : parts) * Values(input)};
  }

  // With dropout, a CPU keeps the weights of attention before and after it, and its noise.
  Holding Attending(const Operator& op, int64_t heads, int64_t keys, double dropout, double values,
                    int parts) const {
    const double matrix =
        dropout > 0 && !on_gpu_ ? kFloat * heads * op.shape[0] * keys / tensor_ : 0;
    values /= tensor_;
    Holding holding = Product(op, (matrix > 0 ? kFloat : low_) * values + 3 * matrix, parts);
    holding.passing = 2 * low_ * values + 2 * matrix;
    return holding;
  }

  template <typename Layer>
  Holding Of(const Layer& layer, const Operator& op) const {
    const double values = Values(all_.size());
    double width = op.inputs.empty() ? kFloat : 0;
    for (const int input : op.inputs) width = std::max(width, all_[input].output_width);
    if constexpr (OneOf<Layer, Dense>) {
      return Product(op, 0);
    } else if constexpr (OneOf<Layer, Conv>) {
      Holding holding = Product(op, 0);
      // A library may copy the input and the output into a layout of its own.
      holding.passing = low_ * values + Output(op.inputs[0]);
      return holding;
    } else if constexpr (OneOf<Layer, GatedDense>) {
      Holding holding = Product(op, low_ * values * (fuses_gates_ ? 2 : 3), 2);
      holding.passing = 2 * low_ * values;
      return holding;
    } else if constexpr (OneOf<Layer, Recurrent>) {
      // These factors come from the peaks of real runs. oneDNN's LSTM keeps a large workspace.
      const int per_unit = layer.cell == Cell::kLstm ? 18 : layer.cell == Cell::kGru ? 10 : 3;
      return {low_, true, false, kFloat * values * layer.layers * per_unit, 8 * kFloat * values};
    } else if constexpr (OneOf<Layer, Attention>) {
      const Shape& keys = network_.operators[op.inputs.back()].shape;
      return Attending(op, layer.heads, keys[0], layer.dropout, 2 * (values + Elements(keys)), 1);
    } else if constexpr (OneOf<Layer, GroupedAttention>) {
      const double head = op.shape[0] * layer.head_size,
                   turned = head * (layer.heads + layer.key_heads);
      Holding holding = Attending(op, layer.heads, op.shape[0], layer.dropout, 2 * turned, 3);
      if (layer.norm_epsilon > 0) holding.own += turned / tensor_ * (low_ + (tuned_ ? 0 : kFloat));
      return holding;
    } else if constexpr (OneOf<Layer, RmsNorm>) {
      if (tuned_) return {on_gpu_ ? kFloat : low_, true};
      return {kFloat, true, false, kFloat * values, 2 * kFloat * values};
    } else if constexpr (OneOf<Layer, MaxPool>) {
      return {width, true, false, 8 * values};  // Each value has a 64-bit index.
    } else if constexpr (OneOf<Layer, Dropout>) {
      return {width, false, false, (on_gpu_ ? 1 : width) * values};
    } else if constexpr (OneOf<Layer, Activation>) {
      using enum Function;
      const bool by_output =
          layer.function == kRelu || layer.function == kTanh || layer.function == kSigmoid;
      return {width, !by_output, by_output};
    } else {
      constexpr bool kKeepsInput = OneOf<Layer, AvgPool, AdaptiveAvgPool, BatchNorm, LayerNorm>;
      static_assert(kKeepsInput || OneOf<Layer, Input, Embedding, Positions, ClassToken, Add,
                                         Concatenate, Reshape, Transpose, Select>,
                    "say what the new layer keeps");
      return {OneOf<Layer, Positions, ClassToken> ? kFloat : width, kKeepsInput};
    }
  }

  const Data& data_;
  const Network& network_;
  double low_;
  bool tuned_;
  bool on_gpu_;
  bool fuses_gates_;
  double tensor_;
  std::vector<Split> splits_;
  std::vector<Holding> all_;
};

}  // namespace trainbench::model
