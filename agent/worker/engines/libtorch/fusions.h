#pragma once

#include <functional>
#include <optional>
#include <string>

#include "agent/worker/engines/libtorch/layers.h"

namespace trainbench::worker::libtorch {

// A quicker way to compute a chain of operators. It reads the inputs of the first.
struct Fusion {
  Layer layer;
  int length = 1;
  std::string name;  // As listed among a run's optimisations.
};

// An operator's state, as MakeLayer takes it.
using StateOf = std::function<Tensors(int index)>;

// The tuned form of the operators from `first` on, if they have one.
std::optional<Fusion> Fuse(const model::Network& network, const std::vector<bool>& feeds_only_next,
                           int first, const StateOf& state, const LayerOptions& options);

}  // namespace trainbench::worker::libtorch
