#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

#include "agent/data/files/file.h"
#include "common/base/error.h"

namespace trainbench::data {

// A parser throws this, since it knows what is wrong but not in which file. The text follows the
// file's name, as "is cut off" does.
class Malformed : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Runs `parse`, turning Malformed into an InputError that names the file.
template <typename Parse>
auto Parsing(const std::string& file, const Parse& parse, const char* advice = kDamageAdvice) {
  try {
    return parse();
  } catch (const Malformed& error) {
    throw InputError(file + " " + error.what(), advice);
  }
}

// Reads bytes from front to back, and throws Malformed rather than pass their end.
class Cursor {
 public:
  explicit Cursor(std::string_view bytes, uint64_t offset = 0) : rest_(bytes) { Take(offset); }

  std::string_view Rest() const { return rest_; }

  std::string_view Take(uint64_t count) {
    if (count > rest_.size()) throw Malformed("is cut off");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  uint8_t Byte() { return Take(1)[0]; }

  uint64_t Unsigned(size_t width, bool big_endian) {
    const std::string_view bytes = Take(width);
    uint64_t value = 0;
    for (size_t i = 0; i < width; ++i) {
      value = value << 8 | static_cast<uint8_t>(bytes[big_endian ? i : width - 1 - i]);
    }
    return value;
  }
  uint64_t Little(size_t width) { return Unsigned(width, false); }
  uint64_t Big(size_t width) { return Unsigned(width, true); }

 private:
  std::string_view rest_;
};

}  // namespace trainbench::data
