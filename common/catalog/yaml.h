#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/error.h"

namespace trainbench::catalog {

inline constexpr size_t kMaxYamlBytes = 256 << 10;
inline constexpr size_t kMaxYamlDepth = 32;

// Returns the file's text as valid UTF-8 with "\n" line ends and no byte order mark, however it was
// saved. Throws InputError if it cannot be read or is larger than kMaxYamlBytes.
std::string ReadYamlFile(const std::filesystem::path& path);

// A value in a user's YAML document, which knows where it stands. Immutable and cheap to copy.
// Keys are in lower case and unique, and aliases and merge keys are already resolved.
// Every failure is an InputError that begins "ORIGIN, line N: ".
class Yaml {
 public:
  // Refuses text that is empty, holds several documents, or passes the limits above, with its
  // aliases written out.
  static Yaml Parse(const std::string& origin, std::string_view text);

  bool IsNull() const { return content_->kind == Kind::kNull; }
  bool IsScalar() const { return content_->kind == Kind::kScalar; }
  bool IsList() const { return content_->kind == Kind::kList; }
  bool IsMap() const { return content_->kind == Kind::kMap; }

  // The key under which this value, or the list that holds it, stands.
  const std::string& Key() const { return key_; }

  // These throw for a value of another kind, except that null is an empty list or map.
  const std::string& Text() const;
  const std::vector<Yaml>& Items() const;
  const std::vector<Yaml>& Entries() const;  // In the file's order; see Key().
  std::vector<std::string> Keys() const;
  const Yaml* Find(std::string_view key) const;

  // Throws "unknown KIND 'key'", suggesting the nearest, for any other key of this map.
  void AllowOnly(std::string_view kind, const std::vector<std::string>& keys) const;

  // Returns a null at this value's place.
  Yaml Emptied() const;

  // Returns an error at this value's line.
  InputError Problem(const std::string& cause, const std::string& advice = "") const;

 private:
  class Builder;
  enum class Kind : uint8_t { kNull, kScalar, kList, kMap };
  struct Content {
    Kind kind = Kind::kNull;
    std::string text;
    std::vector<Yaml> children;
    // These are measured with the aliases written out.
    size_t size = 1;
    size_t depth = 0;
  };

  InputError WrongKind(std::string_view wanted) const;

  std::shared_ptr<const std::string> origin_;
  std::shared_ptr<const Content> content_;
  std::string key_;
  int line_ = 1;
};

}  // namespace trainbench::catalog
