#pragma once

#include <string>
#include <vector>

#include "agent/data/files/file.h"
#include "common/catalog/datasets/known.h"

namespace trainbench::data {

// Returns whether the file can be read and has one of the pin's checksums.
bool Matches(const fs::path& path, const datasets::PinnedFile& pin);

// Returns the files that a site gives the set `name` in place of the published ones. They are in
// the file that TRAINBENCH_DATA_PINS names, as lines of the form "SET FILE BYTES SHA256". Throws
// InputError.
std::vector<datasets::PinnedFile> CustomPins(const std::string& name);

}  // namespace trainbench::data
