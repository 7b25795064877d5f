#pragma once

#include "agent/data/tokens/corpus.h"

namespace trainbench::data {

struct Scan {
  // It depends on the tokens alone, and not on their size, their format or where files end.
  std::string digest;
  int64_t largest_token = 0;
};

// Reads every token once, in parallel and in little memory. Throws InputError.
Scan ScanTokens(const TokenFiles& files, int threads, Progress& progress);

}  // namespace trainbench::data
