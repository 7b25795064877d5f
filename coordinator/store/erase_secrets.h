#pragma once

#include <filesystem>
#include <optional>

namespace trainbench::store {

class Database;

// Schema 1 stored secrets in the clear, so its migration looks for them.
bool HoldsSecrets(Database& db);
// Masks them. Those of open campaigns move to their files in `home`, if the database has one.
void EraseSecrets(Database& db, const std::optional<std::filesystem::path>& home);

}  // namespace trainbench::store
