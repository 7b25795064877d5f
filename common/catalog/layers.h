// The kinds of layer that a description can name.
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

// Returns those among them that make up transformers.
std::map<std::string, LayerKind> TransformerLayerKinds();

// Returns the shape of the builder's tip. Throws InputError unless it is [steps, width].
model::Shape SequenceInput(const NetworkBuilder& network);

// Gives the operator just emitted the parameters PREFIXweight and, with `bias`, PREFIXbias. Unless
// `fields` has an `init`, they start as those of torch.nn.Linear and Conv2d do.
void AddWeightAndBias(NetworkBuilder& network, const Fields& fields, const model::Shape& shape,
                      bool bias, const std::string& prefix = "");

}  // namespace trainbench::catalog
