// Finds the files that a language model reads, and their splits.
#pragma once

#include <vector>

#include "agent/data/layouts/layout.h"
#include "agent/data/prepared.h"
#include "agent/data/tokens/formats.h"

namespace trainbench::data {

// The files of a split count as one, in this order. All have tokens of one size.
using TokenFiles = std::vector<TokenFile>;

struct Corpus {
  TokenFiles train;
  // It is empty unless the files' names give a second split.
  TokenFiles test;
  std::vector<LeftOut> left_out;
  Words warnings;
};

int64_t CountTokens(const TokenFiles& files);

// Reads only the start of each file. Where there are files of tokens, the others are left out,
// since they are what the tokens were made from. Throws InputError.
Corpus OpenCorpus(Folder root, const std::string& source, const Recipe& recipe, Progress& progress);

}  // namespace trainbench::data
