// Typed values of a description, which may refer to $variables. Failures are InputErrors that
// name the line.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/catalog/yaml.h"

namespace trainbench::catalog {

// The names are in lower case and without the "$".
using Variables = std::map<std::string, std::string>;

// Returns a finite number, in any of YAML's usual spellings.
std::optional<double> ParseFinite(std::string_view text);

// Returns the value in lower case, with variables replaced and + - * / and sqrt() worked out.
std::string Evaluate(const Yaml& value, const Variables& variables);

// Reads one to three sizes of at least `least`, from a list or a single number.
std::vector<int64_t> ReadShape(const Yaml& value, const Variables& variables, int64_t least = 1);

// Returns the name in "relu" or "dense: 128".
std::string NameOf(const Yaml& named, const Variables& variables);

// The settings of a layer, an input or an optimizer: a map with some of `keys`, or nothing, or
// the value of the first key alone, as in "dense: 128". Without a fallback, a key is required.
class Fields {
 public:
  // `variables` must outlive this.
  Fields(Yaml value, std::string owner, std::vector<std::string> keys, const Variables& variables);
  // Reads the settings of `named`, which is a name alone ("relu") or has some ("dense: 128").
  static Fields OfNamed(const Yaml& named, std::vector<std::string> keys,
                        const Variables& variables);

  const Yaml* Find(const std::string& key) const;
  const Yaml& Get(const std::string& key) const;

  std::string Word(const std::string& key, const std::optional<std::string>& fallback = {}) const;
  int64_t Integer(const std::string& key, std::optional<int64_t> fallback = {},
                  int64_t least = 1) const;
  bool Flag(const std::string& key, bool fallback) const;

  // A fraction is at least 0 and below 1.
  enum class Range : uint8_t { kAny, kPositive, kNotNegative, kFraction };
  double Number(const std::string& key, Range range, std::optional<double> fallback = {}) const;

  // Returns the index of the key's word in `names`; 0 if the key is absent.
  size_t Choice(const std::string& key, const std::vector<std::string>& names) const;

  const Yaml& Value() const { return value_; }
  const Variables& Scope() const { return variables_; }

 private:
  Yaml value_;
  std::string owner_;
  std::vector<std::string> keys_;
  const Variables& variables_;
};

// Returns an empty text if `number` is within `range`, and else the range in words.
std::string RangeViolation(std::optional<double> number, Fields::Range range);
// Does the same for the whole numbers from `least` to 2^24.
std::string RangeViolation(std::optional<double> number, int64_t least);

}  // namespace trainbench::catalog
