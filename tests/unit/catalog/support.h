#pragma once

#include <string>
#include <vector>

#include "common/base/error.h"
#include "common/model/model.h"

namespace trainbench {

// The message of the InputError that `action` throws, or "accepted".
template <typename Action>
std::string Refusal(const Action& action) {
  try {
    action();
  } catch (const InputError& error) {
    return error.what();
  }
  return "accepted";
}

template <typename Kind>
std::vector<Kind> LayersOf(const model::Model& model) {
  std::vector<Kind> layers;
  for (const model::Operator& op : model.networks[0].operators) {
    if (const Kind* layer = model::As<Kind>(op)) layers.push_back(*layer);
  }
  return layers;
}

}  // namespace trainbench
