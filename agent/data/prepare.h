#pragma once

#include <string>

#include "agent/data/cache.h"
#include "agent/data/prepared.h"
#include "agent/data/progress.h"

namespace trainbench::data {

struct Request {
  // A data set's name, or a path.
  std::string source;
  Recipe recipe;
  std::string mirror;
  // With 0, it uses all that this process may.
  int threads = 0;
  // If it is false, only the facts are kept, which takes no space.
  bool store = true;
  // It stops before decoding, once the layout and the space are checked. The result is then empty,
  // except for tokens that are few or already known.
  bool only_check = false;
  // No workload was named, so tokens and text may be what is meant.
  bool any_kind = false;

  int Threads() const;
};

// Returns the name itself, or the path made absolute. Throws InputError for what looks like a
// misspelt name.
std::string ResolveSource(const std::string& source);

// Finds or downloads the source and decodes it, unless the cache already holds the result for the
// source as it is now. Throws InputError for bad data, and Error for other failures.
Prepared Prepare(const Request& request, const Cache& cache, Progress& progress);

}  // namespace trainbench::data
