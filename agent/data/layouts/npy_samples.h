#pragma once

#include <map>
#include <vector>

#include "agent/data/layouts/layout.h"

namespace trainbench::data {

struct ArrayPair {
  fs::path images;
  // Empty if all the images are of the class that their file is named after.
  fs::path labels;
};

// Reads NumPy arrays of images and of their labels. Throws InputError.
Dataset ReadArrays(const std::map<Role, std::vector<ArrayPair>>& splits, const LayoutSpec& spec);

}  // namespace trainbench::data
