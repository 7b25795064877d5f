#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "common/catalog/fields.h"

namespace trainbench::catalog {

// The typed values of a config.json, or of an object in it. A null stands for an absent key unless
// a comment says otherwise. Failures are InputErrors that name the file and the key.
class ConfigKeys {
 public:
  static ConfigKeys Parse(const std::string& origin, std::string_view text);

  // Whether the key is there, even as null.
  bool Contains(const std::string& key) const { return object_.contains(key); }
  // Whether it is there with a value other than null, {} and [].
  bool Has(const std::string& key) const { return Contains(key) && !object_[key].empty(); }

  // Without a fallback, a key is required.
  int64_t Integer(const std::string& key, std::optional<int64_t> fallback = {},
                  int64_t least = 1) const;
  double Number(const std::string& key, Fields::Range range,
                std::optional<double> fallback = {}) const;
  std::string Text(const std::string& key, const std::optional<std::string>& fallback = {}) const;
  // A null is false, as in Python.
  bool Flag(const std::string& key, bool fallback) const;
  std::vector<std::string> Texts(const std::string& key) const;
  std::vector<double> PositiveNumbers(const std::string& key) const;
  ConfigKeys Object(const std::string& key) const;

  // Returns an error that reads "ORIGIN: 'KEY' CAUSE; ADVICE".
  InputError Problem(const std::string& key, const std::string& cause,
                     const std::string& advice) const;
  // Returns an error that reads "ORIGIN: 'KEY' is VALUE, but REASON; ADVICE".
  InputError Refusal(const std::string& key, const std::string& reason,
                     const std::string& advice) const;

 private:
  ConfigKeys(std::string origin, std::string path, nlohmann::json object);

  bool IsGiven(const std::string& key) const { return Contains(key) && !object_[key].is_null(); }
  const nlohmann::json& Get(const std::string& key) const;
  InputError WrongType(const std::string& key, const std::string& wanted) const;

  std::string origin_;
  std::string path_;  // It goes before the names of keys, as "rope_scaling." does.
  nlohmann::json object_;
};

}  // namespace trainbench::catalog
