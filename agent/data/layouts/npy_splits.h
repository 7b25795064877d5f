#pragma once

#include <vector>

#include "agent/data/layouts/layout.h"

namespace trainbench::data {

// Splits a data set that has no splits by one of the `arrays` beside its images and labels, such as
// is_train.npy. Throws InputError.
void SplitByArray(const std::vector<fs::path>& arrays, const LayoutSpec& spec, Dataset& dataset);

}  // namespace trainbench::data
