#pragma once

#include <map>
#include <vector>

#include "agent/data/layouts/layout.h"

namespace trainbench::data {

struct ArrayPair {
  fs::path images;
  // It is empty if all the images are of the class that their file is named after.
  fs::path labels;
};

// Reads NumPy arrays of images and of their labels. Throws InputError.
Dataset ReadArrays(const std::map<Role, std::vector<ArrayPair>>& splits, const LayoutSpec& spec);

// Splits a data set that has no splits by one of the `arrays` beside its images and labels, such as
// is_train.npy. Throws InputError.
void SplitByArray(const std::vector<fs::path>& arrays, const LayoutSpec& spec, Dataset& dataset);

}  // namespace trainbench::data
