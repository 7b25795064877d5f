#pragma once

#include <vector>

#include "common/catalog/fields.h"
#include "common/model/model.h"

namespace trainbench::catalog {

// Returns the networks that `objective` needs, from the top level of a description, each checked to
// end in what its loss takes. Throws InputError.
std::vector<model::Network> BuildNetworks(const Fields& top, const model::Data& data,
                                          model::Objective objective);

}  // namespace trainbench::catalog
