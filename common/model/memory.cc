#include "common/model/memory.h"

#include <algorithm>
#include <ranges>

#include "common/model/cost.h"

namespace trainbench::model {
namespace {

constexpr double kFloat = 4, kMiB = 1 << 20;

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
        on_gpu_(IsGpu(configuration.device)) {
    for (const Operator& op : network.operators)
      all_.push_back(std::visit([&](const auto& layer) { return Of(layer, op); }, op.operation));
    for (size_t i = 0; i < all_.size(); ++i) {
      if (!all_[i].keeps_input) continue;
      for (const int input : network.operators[i].inputs) all_[input].keeps_output = true;
    }
  }

  double Output(int op) const {
    const bool sparse = data_.kind == DataKind::kSparse && op == 0;
    return all_[op].output_width *
           (sparse ? 5 * data_.nonzeros : Elements(network_.operators[op].shape));
  }
  double Kept(int op) const { return all_[op].own + (all_[op].keeps_output ? Output(op) : 0); }
  // The gradients of its output and inputs exist together.
  double Passing(int op) const {
    double bytes = all_[op].passing + Output(op);
    for (const int input : network_.operators[op].inputs) bytes += Output(input);
    return bytes;
  }

 private:
  // A product keeps its input, or else the lowered copies that autocast makes for its `parts`.
  Holding Product(const Operator& op, double own, int parts = 1) const {
    const int input = op.inputs[0];
    if (all_[input].output_width == low_) return {low_, true, false, own};
    return {low_, false, false,
            own + low_ * (tuned_ ? 1 : parts) * Elements(network_.operators[input].shape)};
  }

  // With dropout, a CPU keeps the weights of attention before and after it, and its noise.
  Holding Attending(const Operator& op, int64_t heads, int64_t keys, double dropout, double values,
                    int parts) const {
    const double matrix = dropout > 0 && !on_gpu_ ? kFloat * heads * op.shape[0] * keys : 0;
    Holding holding = Product(op, (matrix > 0 ? kFloat : low_) * values + 3 * matrix, parts);
    holding.passing = 2 * low_ * values + 2 * matrix;
    return holding;
  }

  template <typename Layer>
  Holding Of(const Layer& layer, const Operator& op) const {
    const double values = Elements(op.shape);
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
      Holding holding = Product(op, low_ * values * (tuned_ && !on_gpu_ ? 2 : 3), 2);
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
      if (layer.norm_epsilon > 0) holding.own += turned * (low_ + (tuned_ ? 0 : kFloat));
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
  std::vector<Holding> all_;
};

// The bytes that a forward and a backward pass of one network hold beside its weights and state.
struct Pass {
  double activations = 0;
  double while_running = 0;  // It adds what an operator other than the last needs while it runs.
  double peak = 0;
};

// `logits` are the bytes that the last operator and the loss hold.
Pass FollowBackward(const Model& model, const Network& network, double batch, double logits,
                    const run::Configuration& configuration) {
  const Holdings holdings(model.data, network, configuration);
  const std::vector<Operator>& operators = network.operators;
  const int last = static_cast<int>(operators.size()) - 1;
  const auto block = [&](int op) {
    return configuration.recompute && op <= last ? operators[op].block : 0;
  };
  const auto weight_bytes = [&](int op) {
    double bytes = 0;
    for (const int index : operators[op].parameters)
      bytes += kFloat * Elements(network.parameters[index].shape);
    return bytes;
  };
  // Autocast's copy of a weight lives as long as the layer's activations.
  const auto kept = [&](int op) {
    const bool casts =
        IsHalf(configuration.precision) && Macs(model.data, network, operators[op]) > 0;
    return batch * holdings.Kept(op) + (casts ? weight_bytes(op) / 2 : 0);
  };
  const auto kept_at_first = [&](int op) {
    if (block(op + 1) != 0 && block(op + 1) != block(op))
      return std::max(block(op) ? 0 : kept(op), batch * holdings.Output(op));
    return block(op) == 0 ? kept(op) : block(op + 1) == block(op) ? 0 : batch * holdings.Output(op);
  };
  double live = 0, gradients = 0;
  for (int op = 0; op <= last; ++op) live += kept_at_first(op);
  // Earlier micro-batches have left all gradients.
  const bool has_gradients = configuration.accumulate > 1;
  std::vector<bool> has_gradient(network.parameters.size(), has_gradients);
  if (has_gradients) {
    for (const Parameter& parameter : network.parameters)
      gradients += kFloat * Elements(parameter.shape);
  }
  Pass pass{.activations = live, .peak = live + gradients + logits};
  for (int op = last; op >= 0; --op) {
    if (block(op) != 0 && block(op + 1) != block(op)) {
      for (int inner = op; block(inner) == block(op); --inner)
        live += kept(inner) - kept_at_first(inner);
    }
    const double passing = op == last && logits > 0 ? logits : batch * holdings.Passing(op);
    // A gradient is first made apart: in the low type, or to be added to an earlier one.
    const double apart = IsHalf(configuration.precision) || As<Conv>(operators[op]) ? 1.5 : 1;
    pass.activations = std::max(pass.activations, live);
    if (op < last) pass.while_running = std::max(pass.while_running, live + passing);
    pass.peak = std::max(pass.peak, live + gradients + passing + apart * weight_bytes(op));
    for (const int index : operators[op].parameters) {
      if (!has_gradient[index]) gradients += kFloat * Elements(network.parameters[index].shape);
      has_gradient[index] = true;
    }
    live -= block(op) == 0 ? kept_at_first(op) : kept(op);
  }
  return pass;
}

double LogitBytes(const Model& model, int64_t batch, const run::Configuration& configuration) {
  if (!HasAccuracy(model)) return 0;
  const bool half = IsHalf(configuration.precision), on_gpu = IsGpu(configuration.device);
  const bool tuned = configuration.tuning == run::Tuning::kTuned;
  const double all = 1.0 * batch * Elements(model.networks[0].operators.back().shape);
  if (configuration.task == run::Task::kInfer) return all * (half ? 2 + kFloat : kFloat);
  if (tuned && model.objective == Objective::kMultiLabel) return kFloat * all;
  // The log-softmax, its gradient and the logits' gradient exist together.
  if (!tuned || !ScoresInChunks(model)) return 3 * kFloat * all;
  const int64_t tokens = static_cast<int64_t>(std::min(all / model.data.classes, 0x1p60));
  const double chunk =
      1.0 * TokensInChunk(tokens, model.data.classes, !on_gpu) * model.data.classes;
  return chunk * (!half ? kFloat : on_gpu ? 2 + kFloat : 2);
}

double LibraryBytes(const run::Configuration& configuration) {
  if (IsGpu(configuration.device)) return 64 * kMiB;  // It is cuBLAS's workspaces.
  const bool tuned = configuration.tuning == run::Tuning::kTuned;
  if (TraitsOf(configuration.engine).in_python) return (tuned ? 600 : 450) * kMiB;
  return (tuned ? 170 : 230) * kMiB;
}

}  // namespace

bool ScoresInChunks(const Model& model) {
  constexpr int64_t kLeastVocabulary = 100;  // Fewer logits are no larger than any other layer.
  return model.objective == Objective::kNextToken && model.data.classes >= kLeastVocabulary &&
         As<Dense>(model.networks[0].operators.back());
}

// Each chunk reads the weights and adds to their gradient, which takes enough tokens to pay for.
int64_t TokensInChunk(int64_t tokens, int64_t vocabulary, bool on_cpu) {
  const int64_t most = on_cpu ? std::max<int64_t>(256, (1 << 22) / vocabulary)
                              : std::max<int64_t>(1024, (1 << 28) / vocabulary);
  const int64_t chunks = std::max<int64_t>(2, (tokens + most - 1) / most);
  return (tokens + chunks - 1) / chunks;
}

MemoryEstimate EstimateMemory(const Model& model, int64_t micro_batch,
                              const run::Configuration& configuration) {
  MemoryEstimate estimate{.weights = kFloat * ParameterCount(model),
                          .logits = LogitBytes(model, micro_batch, configuration)};
  double step = 0, largest_weight = 0;
  for (const Network& network : model.networks) {
    for (const Parameter& parameter : network.parameters)
      largest_weight = std::max(largest_weight, kFloat * Elements(parameter.shape));
  }
  if (configuration.task == run::Task::kInfer) {
    const Holdings holdings(model.data, model.networks[0], configuration);
    for (int op = 0; op + 1 < std::ssize(model.networks[0].operators); ++op)
      estimate.activations = std::max(estimate.activations, micro_batch * holdings.Passing(op));
    step = estimate.activations + estimate.logits +
           (IsHalf(configuration.precision) ? estimate.weights / 2 : largest_weight);
  } else {
    double passing = 0;
    for (const Network& network : model.networks) {
      // A discriminator holds a real and a fake batch at once.
      const double batch = micro_batch * (&network == model.networks.data() ? 1.0 : 2.0);
      const Pass pass = FollowBackward(model, network, batch, estimate.logits, configuration);
      estimate.activations += pass.activations;
      passing = std::max(passing, pass.while_running - pass.activations);
      step += pass.peak;
    }
    estimate.optimizer = estimate.weights * OptimizerStates(model.optimizer);
    // Several ranks also have buckets in which they exchange the gradients.
    const double buckets = configuration.ranks > 1 ? estimate.weights : 0;
    estimate.gradients = estimate.weights + buckets;
    // An optimizer that is not fused makes copies of each weight in turn, and so does tying.
    const double copies = 2 * largest_weight;
    if (IsGpu(configuration.device)) {
      const bool fused = configuration.tuning == run::Tuning::kTuned;
      step = buckets + std::max(step, estimate.weights + (fused ? 0 : copies));
    } else {  // A CPU's heap can seldom put gradients where activations were.
      step = estimate.gradients + estimate.activations + estimate.logits + passing + copies;
    }
  }
  estimate.peak = static_cast<uint64_t>(
      std::min(LibraryBytes(configuration) + estimate.weights + estimate.optimizer + step, 0x1p63));
  return estimate;
}

double EstimateTraffic(const Model& model, int64_t batch, const run::Configuration& configuration) {
  const bool training = configuration.task == run::Task::kTrain;
  double output_moves = 0;
  for (const Network& network : model.networks) {
    for (const Operator& op : network.operators) {
      // An output is written and read. Training reads it again, and writes and reads its gradient.
      const int moves = (training ? 5 : 2) + (configuration.recompute && op.block != 0 ? 2 : 0);
      if (CostOf(model.data, network, op).moves_output)
        output_moves += 1.0 * moves * batch * Elements(op.shape);
    }
  }
  // Both passes read a weight and one writes its gradient, which a further micro-batch also reads.
  // The update reads and writes all.
  const double passes = (4 + configuration.recompute) * configuration.accumulate - 1;
  const double weight_moves = training ? passes + 3 + 2 * OptimizerStates(model.optimizer) : 1;
  return output_moves * (IsHalf(configuration.precision) ? 2 : 4) +
         4 * weight_moves * ParameterCount(model);
}

}  // namespace trainbench::model
