#include "common/catalog/parameters.h"

#include <algorithm>

#include "common/base/ranges.h"
#include "common/base/text.h"

namespace trainbench::catalog {

ParameterReader::ParameterReader(std::string origin, const Yaml& root, const Settings& settings)
    : origin_(std::move(origin)) {
  for (const auto& [key, value] : settings) {
    if (!settings_.emplace(Lowercase(Trim(key)), Lowercase(Trim(value))).second) {
      throw InputError(origin_ + ": '" + key + "' is set twice", "remove one");
    }
  }
  if (const Yaml* parameters = root.Find("parameters")) {
    for (const Yaml& parameter : parameters->Entries()) Declare(parameter);
  }
}

void ParameterReader::Declare(const Yaml& parameter) {
  const std::string& key = parameter.Key();
  if (!parameter.IsList() && !parameter.IsMap()) {
    const std::string fallback = Evaluate(parameter, declared_);
    const std::string value = Accept(key, fallback).value_or(fallback);
    if (ParseFinite(fallback) && !ParseFinite(value)) throw BadSetting(key, "a number");
    declared_[key] = value;
    return;
  }
  std::vector<std::string> choices;
  for (const Yaml& choice : parameter.IsList() ? parameter.Items() : parameter.Entries()) {
    choices.push_back(parameter.IsList() ? Evaluate(choice, declared_) : choice.Key());
  }
  if (choices.empty()) throw parameter.Problem("'" + key + "' has no choices", "list some");
  const size_t chosen = Choice(key, 0, choices);
  declared_[key] = choices[chosen];
  if (parameter.IsMap()) {
    for (const Yaml& variable : parameter.Entries()[chosen].Entries()) {
      declared_[variable.Key()] = Evaluate(variable, declared_);
    }
  }
}

std::optional<std::string> ParameterReader::Accept(const std::string& key,
                                                   const std::string& fallback) {
  if (!defaults_.emplace(key, fallback).second || !IsSet(key)) return std::nullopt;
  return settings_.at(key);
}

int64_t ParameterReader::Integer(const std::string& key, int64_t fallback, int64_t least) {
  const auto given = Accept(key, Concat(fallback));
  if (!given) return fallback;
  const auto number = ParseFinite(*given);
  const std::string wanted = RangeViolation(number, least);
  if (!wanted.empty()) throw BadSetting(key, wanted);
  return static_cast<int64_t>(*number);
}

double ParameterReader::Number(const std::string& key, double fallback, Fields::Range range) {
  const auto given = Accept(key, Concat(fallback));
  if (!given) return fallback;
  const auto number = ParseFinite(*given);
  const std::string wanted = RangeViolation(number, range);
  if (!wanted.empty()) throw BadSetting(key, wanted);
  return *number;
}

size_t ParameterReader::Choice(const std::string& key, size_t fallback,
                               const std::vector<std::string>& names) {
  const auto given = Accept(key, names[fallback]);
  if (!given) return fallback;
  const auto found = std::ranges::find(names, *given);
  if (found == names.end()) {
    throw InputError(origin_ + ": " + UnknownNameError(key, *given, names).what(), "");
  }
  return found - names.begin();
}

Settings ParameterReader::Finish() const {
  for (const auto& [key, value] : settings_) {
    if (defaults_.contains(key)) continue;
    throw InputError(origin_ + ": " + UnknownNameError("setting", key, KeysOf(defaults_)).what(),
                     "");
  }
  return defaults_;
}

InputError ParameterReader::BadSetting(const std::string& key, const std::string& wanted) const {
  return {Concat(origin_, ": --set ", key, " takes ", wanted, ", not '", settings_.at(key), "'"),
          ""};
}

}  // namespace trainbench::catalog
