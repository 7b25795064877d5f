#pragma once

#include "common/catalog/parameters.h"

namespace trainbench::catalog {

// Reads `optimizer` and `clip_norm` from the top level of a description, and applies the settings
// that change them. Throws InputError, which begins with `origin`.
model::Optimizer ReadOptimizer(const std::string& origin, const Fields& top,
                               ParameterReader& parameters);

}  // namespace trainbench::catalog
