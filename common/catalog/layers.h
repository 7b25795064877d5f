#pragma once

#include <map>
#include <string>
#include <vector>

#include "common/catalog/network_builder.h"

namespace trainbench::catalog {

struct LayerKind {
  // The names of its settings. The first may be given alone, as in "dense: 128".
  std::vector<std::string> keys;
  // Checks the shape of the builder's tip, and emits the operator with its parameters.
  void (*add)(NetworkBuilder& network, const Fields& fields);
};

// Returns the layers that hold no other layers, by name.
const std::map<std::string, LayerKind>& LayerKinds();

}  // namespace trainbench::catalog
