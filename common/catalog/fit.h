#pragma once

#include "common/catalog/parameters.h"

namespace trainbench::catalog {

// Gives the model what follows from real data, such as its classes. The model has its input and its
// objective, and no networks yet. Throws InputError, which begins with `origin`, if they do not
// suit.
void FitToData(const std::string& origin, const ParameterReader& parameters, const DataFacts& facts,
               model::Model& model);

}  // namespace trainbench::catalog
