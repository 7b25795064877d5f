#include "common/catalog/plain_text.h"

#include <iconv.h>

#include <array>
#include <boost/algorithm/string/replace.hpp>
#include <utility>

#include "common/base/text.h"

namespace trainbench::catalog {
namespace {

// Malformed text comes back as it is, for the caller to refuse.
std::string FromUtf16(std::string bytes) {
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<intptr_t>(converter) == -1) return bytes;
  std::string text(2 * bytes.size(), '\0');
  char* in = bytes.data();
  char* out = text.data();
  size_t in_left = bytes.size(), out_left = text.size();
  iconv(converter, &in, &in_left, &out, &out_left);
  iconv_close(converter);
  return in_left == 0 ? text.substr(0, text.size() - out_left) : bytes;
}

}  // namespace

std::string PlainText(std::string_view bytes) {
  const bool utf16 = bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF");
  std::string text = ValidUtf8(utf16 ? FromUtf16(std::string(bytes)) : std::string(bytes));
  constexpr std::array<std::pair<const char*, const char*>, 4> kReplacements = {
      {{"\uFEFF", ""}, {"\r\n", "\n"}, {"\r", "\n"}, {"\u00A0", " "}}};
  for (const auto& [from, to] : kReplacements) boost::replace_all(text, from, to);
  std::vector<std::string> lines = Split(text, '\n');
  for (std::string& line : lines) line.erase(line.find_last_not_of(" \t") + 1);
  return Join(lines, "\n");
}

}  // namespace trainbench::catalog
