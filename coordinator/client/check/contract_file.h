#pragma once

#include <filesystem>

#include "coordinator/client/analysis/contract.h"
#include "coordinator/client/analysis/verdicts.h"

namespace trainbench::check {

// Reads the file of `check --expect`, which has one entry or a list. Throws InputError.
analysis::Contract ReadContract(const std::filesystem::path& file);

// Returns such a file, whose floors lie `margin` below the slowest of each hardware kind.
std::string ContractFor(const std::vector<analysis::CheckedNode>& nodes,
                        const analysis::Verdicts& verdicts, double margin);

}  // namespace trainbench::check
