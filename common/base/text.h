#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

namespace trainbench {

using Words = std::vector<std::string>;

// The one way to build a string. The worker also builds with site compilers that lack <format>.
template <typename... Parts>
std::string Concat(const Parts&... parts) {
  std::ostringstream out;
  (out << ... << parts);
  return out.str();
}

template <typename Range>
std::string Join(const Range& parts, std::string_view separator) {
  std::ostringstream out;
  std::string_view before;
  for (const auto& part : parts) {
    out << before << part;
    before = separator;
  }
  return out.str();
}

// Returns the whole of `text` as a number, or nothing.
template <typename Number>
std::optional<Number> ParseNumber(std::string_view text) {
  Number value{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end()) return std::nullopt;
  return value;
}

// Keeps empty parts.
std::vector<std::string> Split(std::string_view text, char separator);
std::string_view Trim(std::string_view text);
std::string Lowercase(std::string_view text);

// Returns the candidate that `word` is most likely a misspelling of, if any is close.
std::optional<std::string> Nearest(std::string_view word,
                                   const std::vector<std::string>& candidates);

// Returns whether a shell, and sbatch, would take it as one word just as it is.
bool IsPlainWord(std::string_view text);
// Puts the text in quotes, unless it is plain.
std::string ShellWord(const std::string& text);

// Returns the number with exactly so many decimals, as in "1.50".
std::string FormatFixed(double value, int decimals);
// Returns "1 GPU" or "2 GPUs".
std::string Counted(int64_t count, std::string_view noun);
// Returns a size such as "1.5 GiB".
std::string FormatBytes(uint64_t bytes);

// Replaces each byte that is not part of valid UTF-8 with U+FFFD.
std::string ValidUtf8(std::string_view text);

}  // namespace trainbench
