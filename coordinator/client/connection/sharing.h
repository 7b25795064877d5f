// What matters when several users have one home.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "common/base/error.h"
#include "coordinator/store/reader.h"

namespace trainbench::cli {

// Returns this user's login name, or the number if there is none.
std::string UserName();

// Returns why this user cannot store anything in the home, if so. A missing home gives nothing.
std::optional<Error> WriteRefusal(const std::filesystem::path& home);

// Returns the owner of the home's connection file, if this user may not read it.
std::optional<std::string> OtherServer(const std::filesystem::path& home);

// Reads a results file that another process may be writing, and changes nothing beside it.
Table QueryAsGuest(const std::filesystem::path& file, const store::Query& query);

}  // namespace trainbench::cli
