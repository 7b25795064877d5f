// Questions about a model's operators that engines share.
#pragma once

#include <algorithm>

#include "common/model/model.h"

namespace trainbench::worker {

using model::As;

template <typename Kind>
bool Contains(const model::Network& network) {
  return std::ranges::any_of(network.operators, As<Kind>);
}

template <typename Kind>
bool Contains(const model::Model& model) {
  return std::ranges::any_of(model.networks,
                             [](const model::Network& network) { return Contains<Kind>(network); });
}

inline bool Applies(const model::Operator& op, model::Function function) {
  const auto* activation = As<model::Activation>(op);
  return activation != nullptr && activation->function == function;
}

// The binding fails to compile when the pool gets a field that fused kernels would ignore.
inline bool IsTwoByTwo(const model::MaxPool& pool) {
  const auto [kernel, stride, pad] = pool;
  return kernel == 2 && stride == 2 && pad == 0;
}

// Says for each operator whether it is read by the next one alone.
inline std::vector<bool> FeedsOnlyNext(const model::Network& network) {
  const int count = static_cast<int>(network.operators.size());
  std::vector<int> readers(count);
  for (const model::Operator& op : network.operators) {
    for (const int input : op.inputs) ++readers.at(input);
  }
  std::vector<bool> feeds(count);
  for (int i = 0; i + 1 < count; ++i) {
    feeds[i] = readers[i] == 1 && std::ranges::count(network.operators[i + 1].inputs, i) == 1;
  }
  return feeds;
}

}  // namespace trainbench::worker
