// Formats of data sets that we know but do not read.
#pragma once

#include <optional>
#include <vector>

#include "agent/data/layouts/class_folders.h"

namespace trainbench::data {

// Names the format of such files in and below the folder, and a way to convert them.
std::optional<InputError> ForeignFormatError(const Folder& root);

// Counts the files that could hold further samples of a data set that was found beside them.
std::vector<LeftOut> ForeignSamples(const Folder& root);

// Counts the arrays and videos among the class folders, unless they belong to an image.
std::optional<LeftOut> OtherSamples(const Folder& root, const std::vector<ImageFile>& images);

}  // namespace trainbench::data
