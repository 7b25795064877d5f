#pragma once

#include "agent/data/layouts/layout.h"

namespace trainbench::data {

// Labels the images in and below `root` by their folders, by tables or by their names. Every image
// is in a part of the result, or counted as left out. `root` must outlive the result. Throws
// InputError where the labels would be a guess.
Dataset OpenImageFiles(const Folder& root, const Context& context);

}  // namespace trainbench::data
