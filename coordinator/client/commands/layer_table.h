#pragma once

#include <vector>

#include "common/model/model.h"

namespace trainbench::cli {

// Returns the model's rows, with one row for the many repeats of a block, which has their sums.
std::vector<model::LayerRow> FoldedLayerRows(const model::Model& model);

}  // namespace trainbench::cli
