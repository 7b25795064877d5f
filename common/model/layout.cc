#include "common/model/layout.h"

#include <algorithm>
#include <numeric>

#include "common/base/text.h"

namespace trainbench::model {
namespace {

// Returns how many equal parts the operator has, and what they are.
std::pair<int64_t, const char*> PartsOf(const Operator& op) {
  if (const auto* it = As<Attention>(op)) return {it->heads, "heads"};
  if (const auto* it = As<GroupedAttention>(op))
    return {it->key_heads, it->key_heads == it->heads ? "heads" : "key heads"};
  return {op.shape.back(), "units"};
}

std::optional<InputError> RefusalOfTensorParallelism(const Network& network, int64_t ranks) {
  const std::vector<Split> splits = SplitsOf(network);
  const bool recurs = std::ranges::any_of(
      network.operators, [](const Operator& op) { return As<Recurrent>(op) != nullptr; });
  const std::string instead = recurs ? "leave it out" : "leave it out, and use --shard zero3";
  if (std::ranges::count(splits, Split::kHeads) == 0)
    return InputError("--tensor-parallel splits attention, and this model has none", instead);
  int64_t most = 0;
  const Operator* uneven = nullptr;
  for (size_t i = 0; i < splits.size(); ++i) {
    const Operator& op = network.operators[i];
    if (splits[i] != Split::kHeads && splits[i] != Split::kColumns) continue;
    if (op.inputs.size() > 1) {
      return InputError(
          Concat("--tensor-parallel cannot split cross-attention (layer ", op.name, ")"), instead);
    }
    most = std::gcd(most, PartsOf(op).first);
    if (uneven == nullptr && PartsOf(op).first % ranks != 0) uneven = &op;
  }
  if (uneven == nullptr) return std::nullopt;
  const auto [count, parts] = PartsOf(*uneven);
  return InputError(Concat("--tensor-parallel ", ranks, " does not divide the ", count, ' ', parts,
                           " of layer ", uneven->name),
                    most > 1 ? Concat("give a number that divides ", most) : instead);
}

}  // namespace

Layout LayoutOf(const run::Configuration& configuration, int64_t nodes) {
  const int64_t groups = std::max<int64_t>(1, configuration.ranks / configuration.tensor_parallel);
  const int64_t replicas = configuration.shard == run::Shard::kNone   ? groups
                           : configuration.shard == run::Shard::kHsdp ? std::min(nodes, groups)
                                                                      : 1;
  return {configuration.tensor_parallel, groups / replicas, replicas};
}

std::optional<InputError> RefusalOfRanks(const run::Configuration& configuration, int64_t nodes) {
  const int64_t tensor = configuration.tensor_parallel;
  const bool in_node = configuration.shard == run::Shard::kHsdp;
  const int64_t ranks = configuration.ranks / (in_node ? nodes : 1);
  if (ranks % tensor == 0) return std::nullopt;
  return InputError(
      Concat("--tensor-parallel ", tensor, " does not divide ", Counted(ranks, "rank"),
             in_node ? " of a node, within which hsdp shards" : ""),
      Concat("give --ranks-per-node a multiple of ", tensor));
}

std::vector<Split> SplitsOf(const Network& network) {
  const std::vector<Operator>& operators = network.operators;
  std::vector<int> readers(operators.size()), users(network.parameters.size());
  for (const Operator& op : operators) {
    for (const int input : op.inputs) ++readers[input];
    for (const int parameter : op.parameters) ++users[parameter];
  }
  // The last layer is scored, and a tied weight would need the same split in all its places.
  const auto can_split = [&](const Operator& op) {
    return op.block != 0 &&
           std::ranges::all_of(op.parameters, [&](int it) { return users[it] == 1; });
  };
  std::vector<Split> splits(operators.size(), Split::kWhole);
  for (size_t last = 0; last < operators.size(); ++last) {
    const Operator& op = operators[last];
    if (As<Attention>(op) || As<GroupedAttention>(op)) splits[last] = Split::kHeads;
    if (!As<Dense>(op) || !can_split(op)) continue;
    int first = op.inputs[0];
    while (readers[first] == 1 &&
           (As<Activation>(operators[first]) || As<Dropout>(operators[first])))
      first = operators[first].inputs[0];
    const Operator& start = operators[first];
    if (!(As<Dense>(start) || As<GatedDense>(start)) || !can_split(start) || readers[first] > 1 ||
        splits[first] != Split::kWhole) {
      continue;
    }
    for (int at = op.inputs[0]; at != first; at = operators[at].inputs[0])
      splits[at] = Split::kBetween;
    splits[first] = Split::kColumns;
    splits[last] = Split::kRows;
  }
  return splits;
}

std::optional<InputError> RefusalToSplit(const Model& model,
                                         const run::Configuration& configuration) {
  const Network& network = model.networks[0];
  for (const Operator& op : network.operators) {
    // cuDNN moves such a layer's weights into a buffer of its own, which FSDP would not refill.
    if (As<Recurrent>(op) && configuration.shard != run::Shard::kNone) {
      return InputError(Concat("--shard cannot divide a recurrent layer (", op.name, ")"),
                        "leave it out");
    }
  }
  if (configuration.tensor_parallel == 1) return std::nullopt;
  return RefusalOfTensorParallelism(network, configuration.tensor_parallel);
}

}  // namespace trainbench::model
