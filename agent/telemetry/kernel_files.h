#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// These functions read the small text files of /proc and /sys.
namespace trainbench::telemetry {

// Each gives nothing for a file that cannot be read.
std::string ReadTrimmed(const std::filesystem::path& file);
std::optional<uint64_t> ReadNumber(const std::filesystem::path& file);
std::vector<std::filesystem::path> ListFolder(const std::filesystem::path& folder);

// Returns the rest of the first line of the form "KEY VALUE" or "KEY: VALUE".
std::string_view Field(std::string_view text, std::string_view key);
// Returns that as a number, which is turned into bytes if it is in kB.
std::optional<uint64_t> NumberField(std::string_view text, std::string_view key);

}  // namespace trainbench::telemetry
