// What a model costs in parameters, arithmetic and memory.
#include <algorithm>

#include "common/model/model.h"

namespace trainbench::model {
namespace {

// What one operator costs for one sample.
struct LayerCost {
  int64_t macs = 0;
  // It allocates these values: its output, and what it keeps for the backward pass.
  double kept = 0;
  // It works on these values at one time.
  double at_once = kept;
  // Views move nothing, and an activation can be fused with the layer before it.
  bool moves_output = true;
};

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
    return {2 * (queries + keys) * width * width + 2 * queries * keys * width,
            4 * output + 2.0 * Elements(input) + weights * queries};
  } else if constexpr (OneOf<Layer, MaxPool>) {
    return {.kept = 3 * output};  // Each value has a 64-bit index.
  } else if constexpr (OneOf<Layer, Dropout>) {
    return {.kept = 2 * output};
  } else if constexpr (OneOf<Layer, Select, Reshape>) {
    return {.moves_output = false};
  } else {
    static_assert(OneOf<Layer, Input, AvgPool, AdaptiveAvgPool, BatchNorm, LayerNorm, Activation,
                        Embedding, Positions, ClassToken, Add, Concatenate, Transpose>,
                  "say what the new layer costs");
    return {.kept = output, .moves_output = !OneOf<Layer, Activation>};
  }
}

LayerCost CostOf(const Data& data, const Network& network, const Operator& op) {
  return std::visit([&](const auto& layer) { return CostOfLayer(layer, data, network, op); },
                    op.operation);
}

int64_t NetworkMacs(const Data& data, const Network& network) {
  int64_t macs = 0;
  for (const Operator& op : network.operators) macs += Macs(data, network, op);
  return macs;
}

bool IsSparseInput(const Model& model, const Operator& op) {
  return model.data.kind == DataKind::kSparse && op.inputs.empty();
}

int OptimizerStates(const Optimizer& optimizer) {
  if (optimizer.algorithm == Algorithm::kAdam) return 2;
  return (optimizer.algorithm == Algorithm::kRmsProp ? 1 : 0) + (optimizer.momentum > 0 ? 1 : 0);
}

}  // namespace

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
  const int64_t first = NetworkMacs(model.data, model.networks[0]);
  if (model.objective != Objective::kAdversarial || task == run::Task::kInfer) return first;
  return 2 * first + 3 * NetworkMacs(model.data, model.networks[1]);
}

uint64_t EstimateMemory(const Model& model, int64_t batch, run::Task task,
                        run::Precision precision) {
  constexpr double kLibraryBytes = 300 << 20;
  const bool training = task == run::Task::kTrain;
  double kept = 0, largest = 0;
  for (const Network& network : model.networks) {
    // A discriminator holds a real and a fake batch at once.
    const int passes = &network == model.networks.data() ? 1 : 2;
    for (const Operator& op : network.operators) {
      if (IsSparseInput(model, op)) continue;
      const LayerCost cost = CostOf(model.data, network, op);
      kept += passes * cost.kept;
      largest = std::max(largest, cost.at_once);
    }
  }
  // The largest counts thrice: as an input, as an output and as a copy in the kernel's own layout.
  const double per_sample = ((training ? kept : 0) + 3 * largest) * (IsHalf(precision) ? 3 : 4);
  // The copies are weights, gradients, optimizer state, and one for casts and temporaries.
  const int copies = training ? 3 + OptimizerStates(model.optimizer) : 2;
  const double bytes = kLibraryBytes + 4.0 * copies * ParameterCount(model) + per_sample * batch;
  return static_cast<uint64_t>(std::min(bytes, 0x1p63));
}

double EstimateTraffic(const Model& model, int64_t batch, run::Task task,
                       run::Precision precision) {
  const bool training = task == run::Task::kTrain;
  double outputs = 0;
  for (const Network& network : model.networks) {
    for (const Operator& op : network.operators) {
      if (IsSparseInput(model, op)) continue;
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
