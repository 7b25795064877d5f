// Formats of data sets that we know but do not read.
#pragma once

#include <optional>
#include <vector>

#include "agent/data/layouts/layout.h"

namespace trainbench::data {

// Names the format of such files in and below the folder, and a way to convert them.
std::optional<InputError> ForeignFormatError(const Folder& root);

// Those that could hold further samples of a data set that was found beside them.
std::vector<LeftOut> ForeignSamples(const Folder& root);

}  // namespace trainbench::data
