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
  if constexpr (OneOf<Layer, Dense>) {
    if (data.kind == DataKind::kSparse && op.inputs[0] == 0) return {layer.units * data.nonzeros};
    const int64_t pruned = PrunedCount(network.parameters[op.parameters[0]]);
    return {Elements(op.shape) / layer.units * (layer.units * input.back() - pruned)};
  } else if constexpr (OneOf<Layer, GatedDense>) {
    return {2 * Elements(op.shape) * input.back()};
  } else if constexpr (OneOf<Layer, Conv>) {
    return {Elements(op.shape) * input[0] * layer.kernel * layer.kernel};
  } else if constexpr (OneOf<Layer, Recurrent>) {
    int64_t per_step = 0;
    for (const int index : op.parameters) {
      const Shape& shape = network.parameters[index].shape;
      if (shape.size() == 2) per_step += Elements(shape);
    }
    return {per_step * op.shape[0]};
  } else if constexpr (OneOf<Layer, Attention>) {
    const int64_t queries = op.shape[0], keys = input[0], width = op.shape[1];
    return {2 * (queries + keys) * width * width + 2 * queries * keys * width,
            layer.causal ? 2 * (queries * keys - CausalPairs(queries, 0)) * width : 0};
  } else if constexpr (OneOf<Layer, GroupedAttention>) {
    const int64_t steps = op.shape[0], queries = layer.heads * layer.head_size;
    const int64_t keys = layer.key_heads * layer.head_size;
    return {2 * steps * (op.shape[1] * (queries + keys) + steps * queries),
            2 * (steps * steps - CausalPairs(steps, layer.window)) * queries};
  } else {
    static_assert(OneOf<Layer, Input, MaxPool, AvgPool, AdaptiveAvgPool, BatchNorm, LayerNorm,
                        RmsNorm, Dropout, Activation, Embedding, Positions, ClassToken, Add,
                        Concatenate, Reshape, Transpose, Select>,
                  "say what the new layer costs");
    return {.moves_output = !OneOf<Layer, Activation, Reshape, Select>};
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

}  // namespace trainbench::model
