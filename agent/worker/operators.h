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

// Whether operator `index` is read by the next one alone, which reads nothing else.
inline bool FeedsOnlyNext(const model::Network& network, int index) {
  int readers = 0;
  for (const model::Operator& op : network.operators) {
    readers += std::ranges::count(op.inputs, index);
  }
  return readers == 1 && network.operators[index + 1].inputs == std::vector{index};
}

}  // namespace trainbench::worker
