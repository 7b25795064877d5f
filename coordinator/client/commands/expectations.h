#pragma once

#include <filesystem>
#include <vector>

#include "coordinator/client/analysis/checkup.h"

namespace trainbench::cli {

// Reads the file of `check --expect`, which has one entry or a list. Throws InputError.
std::vector<analysis::Expectation> ReadExpectations(const std::filesystem::path& file);

}  // namespace trainbench::cli
