#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "common/base/table.h"

struct sqlite3;

namespace trainbench::store {

struct Query {
  std::string sql;
  std::vector<std::string> parameters;
  // Set it for a user's SQL, which may never end. Our own queries grow only with the campaign.
  bool bounded = false;
};

struct QueryLimits {
  // This is CPU time, which other load on the machine does not change.
  double seconds = 15;
  size_t rows = 1'000'000;
  size_t bytes = size_t{1} << 30;
  // It is called often, and ends the query by returning true.
  std::function<bool()> abandoned;
  // Set it while a coordinator writes the file. Where a reader would hold that up, a long query
  // goes on in a copy in this folder.
  std::filesystem::path folder_for_copy;
};

// Runs the query on a connection that the caller has open, without limits.
Table ReadTable(sqlite3* connection, const Query& query);

// Runs one statement on a connection of its own, which cannot write, attach or load anything.
// Thread-safe. Throws InputError for bad SQL and beyond the limits, and Error for a bad file.
Table RunQuery(const std::filesystem::path& file, const Query& query,
               const QueryLimits& limits = {});

}  // namespace trainbench::store
