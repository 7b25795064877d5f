#include "agent/telemetry/kernel_files.h"

#include <algorithm>

#include "common/base/files.h"
#include "common/base/text.h"

namespace trainbench::telemetry {

namespace fs = std::filesystem;

std::string ReadTrimmed(const fs::path& file) {
  return std::string(Trim(ReadFile(file).value_or("")));
}

std::optional<uint64_t> ReadNumber(const fs::path& file) {
  return ParseNumber<uint64_t>(ReadTrimmed(file));
}

std::vector<fs::path> ListFolder(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    entries.push_back(entry->path());
  }
  std::ranges::sort(entries);
  return entries;
}

std::string_view Field(std::string_view text, std::string_view key) {
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (line.starts_with(key) && line.find_first_of(" \t:", key.size()) == key.size()) {
      const std::string_view value = Trim(line.substr(key.size()));
      return value.starts_with(':') ? Trim(value.substr(1)) : value;
    }
  }
  return {};
}

std::optional<uint64_t> NumberField(std::string_view text, std::string_view key) {
  const std::string_view value = Field(text, key);
  const auto number = ParseNumber<uint64_t>(value.substr(0, value.find(' ')));
  if (number && value.ends_with("kB")) return *number * 1024;
  return number;
}

}  // namespace trainbench::telemetry
