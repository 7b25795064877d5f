#include "common/model/cost.h"

#include <algorithm>

namespace trainbench::model {
namespace {

// Returns how many pairs of a query and a key a causal mask allows.
int64_t CausalPairs(int64_t steps, int64_t window) {
  const int64_t widest = window > 0 ? window : steps;
  return widest * steps - widest * (widest - 1) / 2;
}

template <typename Layer>
LayerCost CostOfLayer(const Layer& layer, const Data& data, const Network& network,
                      const Operator& op) {
  const Shape& input = op.inputs.empty() ? op.shape : network.operators[op.inputs.back()].shape;
  const auto output = static_cast<double>(Elements(op.shape));
  if constexpr (OneOf<Layer, Dense>) {
    if (data.kind == DataKind::kSparse && op.inputs[0] == 0)
      return {layer.units * data.nonzeros, output};
    const int64_t pruned = PrunedCount(network.parameters[op.parameters[0]]);
    return {Elements(op.shape) / layer.units * (layer.units * input.back() - pruned), output};
  } else if constexpr (OneOf<Layer, Conv>) {
    return {Elements(op.shape) * input[0] * layer.kernel * layer.kernel, output};
  } else if constexpr (OneOf<Layer, Recurrent>) {
    int64_t per_step = 0;
    for (const int index : op.parameters) {
      const Shape& shape = network.parameters[index].shape;
      if (shape.size() == 2) per_step += Elements(shape);
    }
    // These factors come from the peaks of real runs. oneDNN's LSTM keeps a large workspace.
    const int per_unit = layer.cell == Cell::kLstm ? 18 : layer.cell == Cell::kGru ? 10 : 3;
    return {per_step * op.shape[0], output * layer.layers * per_unit, 3 * output};
  } else if constexpr (OneOf<Layer, Attention>) {
    const int64_t queries = op.shape[0], keys = input[0], width = op.shape[1];
    // Only with dropout does a CPU hold the whole matrix of attention weights.
    const double weights = layer.dropout > 0 ? 3.0 * layer.heads * keys : 0;
    return {
        .macs = 2 * (queries + keys) * width * width + 2 * queries * keys * width,
        .kept = 4 * output + 2.0 * Elements(input) + weights * queries,
        .masked_macs = layer.causal ? 2 * (queries * keys - CausalPairs(queries, 0)) * width : 0};
  } else if constexpr (OneOf<Layer, GroupedAttention>) {
    const int64_t steps = op.shape[0], queries = layer.heads * layer.head_size;
    const int64_t keys = layer.key_heads * layer.head_size;
    const double weights = layer.dropout > 0 ? 3.0 * layer.heads * steps : 0;
    return {.macs = 2 * steps * (op.shape[1] * (queries + keys) + steps * queries),
            .kept = output + steps * (2.0 * (queries + keys) + weights),
            .masked_macs = 2 * (steps * steps - CausalPairs(steps, layer.window)) * queries};
  } else if constexpr (OneOf<Layer, GatedDense>) {
    return {2 * Elements(op.shape) * input.back(), 4 * output};
  } else if constexpr (OneOf<Layer, MaxPool>) {
    return {.kept = 3 * output};  // Each value has a 64-bit index.
  } else if constexpr (OneOf<Layer, Dropout>) {
    return {.kept = 2 * output};
  } else if constexpr (OneOf<Layer, Select, Reshape>) {
    return {.moves_output = false};
  } else {
    static_assert(OneOf<Layer, Input, AvgPool, AdaptiveAvgPool, BatchNorm, LayerNorm, RmsNorm,
                        Activation, Embedding, Positions, ClassToken, Add, Concatenate, Transpose>,
                  "say what the new layer costs");
    return {.kept = output, .moves_output = !OneOf<Layer, Activation>};
  }
}

int64_t MacsOfStep(const Model& model, run::Task task, int64_t (*count)(const LayerCost&)) {
  const auto pass = [&](const Network& network) {
    int64_t macs = 0;
    for (const Operator& op : network.operators) macs += count(CostOf(model.data, network, op));
    return macs;
  };
  const int64_t first = pass(model.networks[0]);
  if (model.objective != Objective::kAdversarial || task == run::Task::kInfer) return first;
  return 2 * first + 3 * pass(model.networks[1]);
}

}  // namespace

LayerCost CostOf(const Data& data, const Network& network, const Operator& op) {
  if (data.kind == DataKind::kSparse && op.inputs.empty()) return {.moves_output = false};
  return std::visit([&](const auto& layer) { return CostOfLayer(layer, data, network, op); },
                    op.operation);
}

int OptimizerStates(const Optimizer& optimizer) {
  if (optimizer.algorithm == Algorithm::kAdam) return 2;
  return (optimizer.algorithm == Algorithm::kRmsProp ? 1 : 0) + (optimizer.momentum > 0 ? 1 : 0);
}

int64_t ParameterCount(const Model& model) {
  int64_t count = 0;
  for (const Network& network : model.networks) {
    for (const Parameter& parameter : network.parameters) count += Elements(parameter.shape);
  }
  return count;
}

int64_t Macs(const Data& data, const Network& network, const Operator& op) {
  return CostOf(data, network, op).macs;
}

int64_t MacsPerSample(const Model& model, run::Task task) {
  return MacsOfStep(model, task, [](const LayerCost& cost) { return cost.macs; });
}

int64_t UnmaskedMacsPerSample(const Model& model, run::Task task) {
  return MacsOfStep(model, task,
                    [](const LayerCost& cost) { return cost.macs - cost.masked_macs; });
}

double EstimateTraffic(const Model& model, int64_t batch, run::Task task,
                       run::Precision precision) {
  const bool training = task == run::Task::kTrain;
  double outputs = 0;
  for (const Network& network : model.networks) {
    for (const Operator& op : network.operators) {
      if (CostOf(model.data, network, op).moves_output) outputs += Elements(op.shape);
    }
  }
  // An output is written and read. Training reads it again, and writes and reads its gradient.
  const double output_moves = outputs * batch * (training ? 5 : 2);
  // Both passes read a weight and one writes its gradient; the update reads and writes all.
  const double weight_moves = training ? 6 + 2 * OptimizerStates(model.optimizer) : 1;
  return output_moves * (IsHalf(precision) ? 2 : 4) + 4 * weight_moves * ParameterCount(model);
}

}  // namespace trainbench::model
