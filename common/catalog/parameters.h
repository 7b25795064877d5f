#pragma once

#include <string>
#include <vector>

#include "common/catalog/catalog.h"
#include "common/catalog/fields.h"

namespace trainbench::catalog {

// Matches a run's --set values with what a description offers. Throws InputError.
class ParameterReader {
 public:
  // Takes the parameters that `root` declares. Errors begin with `origin`.
  ParameterReader(std::string origin, const Yaml& root, const Settings& settings);

  // Returns the declared parameters, and the variables that their choices set.
  const Variables& Declared() const { return declared_; }

  // Each accepts a setting that descriptions have without declaring it, and returns the value in
  // force. A declared parameter of that name is left to the description, and `fallback` stands.
  int64_t Integer(const std::string& key, int64_t fallback, int64_t least);
  double Number(const std::string& key, double fallback, Fields::Range range);
  size_t Choice(const std::string& key, size_t fallback, const std::vector<std::string>& names);

  bool IsSet(const std::string& key) const { return settings_.contains(key); }

  // Returns the accepted settings with their defaults. Throws if anything else was set.
  Settings Finish() const;

 private:
  void Declare(const Yaml& parameter);
  // Accepts `key`, and returns the run's value for it, unless there is none or it was taken before.
  std::optional<std::string> Accept(const std::string& key, const std::string& fallback);
  InputError BadSetting(const std::string& key, const std::string& wanted) const;

  std::string origin_;
  Settings settings_;
  Settings defaults_;
  Variables declared_;
};

}  // namespace trainbench::catalog
