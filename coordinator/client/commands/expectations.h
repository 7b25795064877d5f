#pragma once

#include <filesystem>
#include <vector>

#include "coordinator/client/analysis/checkup.h"

namespace trainbench::cli {

// The file of `check --expect`: one entry, or a list of them. Throws InputError.
std::vector<analysis::Expectation> ReadExpectations(const std::filesystem::path& file);

}  // namespace trainbench::cli
