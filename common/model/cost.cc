// What a model costs in parameters, arithmetic and memory.
#include <algorithm>

#include "common/model/model.h"

namespace trainbench::model {
namespace {

int64_t ParameterCount(const Network& network) {
  int64_t count = 0;
  for (const Parameter& parameter : network.parameters) count += Elements(parameter.shape);
  return count;
}

int64_t NetworkMacs(const Data& data, const Network& network) {
  int64_t macs = 0;
  for (const Operator& op : network.operators) macs += Macs(data, network, op);
  return macs;
}

// Values that the operator allocates for one sample: its output, and what it keeps for the
// backward pass.
double Activations(const Network& network, const Operator& op) {
  const auto output = static_cast<double>(Elements(op.shape));
  if (As<Select>(op) || As<Reshape>(op)) return 0;
  if (As<MaxPool>(op)) return 3 * output;  // With a 64-bit index for each value.
  if (As<Dropout>(op)) return 2 * output;
  if (const auto* recurrent = As<Recurrent>(op)) {
    // From the peaks of real runs. oneDNN's LSTM keeps a large workspace.
    const int per_unit = recurrent->cell == Cell::kLstm  ? 18
                         : recurrent->cell == Cell::kGru ? 10
                                                         : 3;
    return output * recurrent->layers * per_unit;
  }
  if (const auto* attention = As<Attention>(op)) {
    const Shape& keys = network.operators[op.inputs.back()].shape;
    // Only with dropout does a CPU hold the whole matrix of attention weights.
    const double weights = attention->dropout > 0 ? 3.0 * attention->heads * keys[0] : 0;
    return 4 * output + 2.0 * Elements(keys) + weights * op.shape[0];
  }
  return output;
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
  for (const Network& network : model.networks) count += ParameterCount(network);
  return count;
}

int64_t Macs(const Data& data, const Network& network, const Operator& op) {
  if (op.inputs.empty()) return 0;
  const Shape& input = network.operators[op.inputs.back()].shape;
  if (const auto* dense = As<Dense>(op)) {
    if (data.kind == DataKind::kSparse && op.inputs[0] == 0) return dense->units * data.nonzeros;
    const int64_t pruned = PrunedCount(network.parameters[op.parameters[0]]);
    return Elements(op.shape) / dense->units * (dense->units * input.back() - pruned);
  }
  if (const auto* conv = As<Conv>(op)) {
    return Elements(op.shape) * input[0] * conv->kernel * conv->kernel;
  }
  if (As<Recurrent>(op)) {
    int64_t per_step = 0;
    for (const int index : op.parameters) {
      const Shape& shape = network.parameters[index].shape;
      if (shape.size() == 2) per_step += Elements(shape);
    }
    return per_step * op.shape[0];
  }
  if (As<Attention>(op)) {
    const int64_t queries = op.shape[0], keys = input[0], width = op.shape[1];
    return 2 * (queries + keys) * width * width + 2 * queries * keys * width;
  }
  return 0;
}

int64_t MacsPerSample(const Model& model, std::string_view task) {
  const int64_t first = NetworkMacs(model.data, model.networks[0]);
  if (model.objective != Objective::kAdversarial || task == "infer") return first;
  return 2 * first + 3 * NetworkMacs(model.data, model.networks[1]);
}

uint64_t EstimateMemory(const Model& model, int64_t batch, std::string_view task,
                        std::string_view precision) {
  constexpr double kLibraryBytes = 300 << 20;
  const bool training = task != "infer";
  const bool half = precision == "bf16" || precision == "fp16";
  double kept = 0, largest = 0;
  for (const Network& network : model.networks) {
    // A discriminator holds a real and a fake batch at once.
    const int passes = &network == model.networks.data() ? 1 : 2;
    for (const Operator& op : network.operators) {
      if (IsSparseInput(model, op)) continue;
      const double values = Activations(network, op);
      kept += passes * values;
      // Recurrent layers work one at a time, on a few gates.
      largest = std::max(largest, As<Recurrent>(op) ? 3.0 * Elements(op.shape) : values);
    }
  }
  // Three of the largest: an operator's input, its output and a copy in the kernel's own layout.
  const double per_sample = ((training ? kept : 0) + 3 * largest) * (half ? 3 : 4);
  // Weights, gradients, optimizer state, and one copy for casts and temporaries.
  const int copies = training ? 3 + OptimizerStates(model.optimizer) : 2;
  const double bytes = kLibraryBytes + 4.0 * copies * ParameterCount(model) + per_sample * batch;
  return static_cast<uint64_t>(std::min(bytes, 0x1p63));
}

double EstimateTraffic(const Model& model, int64_t batch, std::string_view task,
                       std::string_view precision) {
  const bool training = task != "infer";
  double outputs = 0;
  for (const Network& network : model.networks) {
    for (const Operator& op : network.operators) {
      if (IsSparseInput(model, op)) continue;
      // Views move nothing, and an activation can be fused with the layer before it.
      if (!As<Select>(op) && !As<Reshape>(op) && !As<Activation>(op)) outputs += Elements(op.shape);
    }
  }
  // An output is written and read. Training reads it again, and writes and reads its gradient.
  const double of_outputs = outputs * batch * (training ? 5 : 2);
  // Both passes read a weight and one writes its gradient; the update reads and writes all.
  const double of_weights = training ? 6 + 2 * OptimizerStates(model.optimizer) : 1;
  const bool half = precision == "bf16" || precision == "fp16";
  return of_outputs * (half ? 2 : 4) + 4 * of_weights * ParameterCount(model);
}

}  // namespace trainbench::model
