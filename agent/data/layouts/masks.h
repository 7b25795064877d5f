#pragma once

#include <vector>

#include "agent/data/layouts/class_folders.h"

namespace trainbench::data {

// Throws InputError if some are masks of others in their folder, as x_mask.png is of x.jpg.
void RequireNoMasks(const std::vector<ImageFile>& images);

}  // namespace trainbench::data
