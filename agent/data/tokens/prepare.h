#pragma once

#include "agent/data/prepare.h"

namespace trainbench::data {

// Checks the tokens or the text at the absolute path `source`, and cuts them into samples of the
// recipe's length. They stay where they are, and the cache remembers only what the check found.
// Throws InputError for bad data.
Prepared PrepareTokens(const std::string& source, const Request& request, const Cache& cache,
                       Progress& progress);

// Returns whether `source` has .bin files of tokens, sound or damaged, and no images or arrays.
bool HoldsOnlyTokenFiles(const std::string& source, const Cache& cache, Progress& progress);

}  // namespace trainbench::data
