#pragma once

#include <filesystem>
#include <optional>

namespace trainbench::store {

class Database;

// For a database of schema 1, which stored them.
bool HoldsSecrets(Database& db);
// Those of open campaigns move to their files in `home`, if the database is a home's.
void EraseSecrets(Database& db, const std::optional<std::filesystem::path>& home);

}  // namespace trainbench::store
