#include "agent/data/layouts/spec.h"

#include <map>

#include "agent/data/files/cells.h"

namespace trainbench::data {
namespace {

const std::map<std::string, bool LayoutSpec::*> kFlags = {{"classes", &LayoutSpec::classes},
                                                          {"parts", &LayoutSpec::parts},
                                                          {"prefix", &LayoutSpec::prefix},
                                                          {"suffix", &LayoutSpec::suffix}};
const std::map<std::string, std::string LayoutSpec::*> kNames = {
    {"table", &LayoutSpec::table}, {"file", &LayoutSpec::file}, {"label", &LayoutSpec::label},
    {"split", &LayoutSpec::split}, {"test", &LayoutSpec::test}, {"val", &LayoutSpec::val_value}};

void AddWord(const std::string& word, LayoutSpec& spec) {
  const size_t equals = word.find('=');
  const std::string key = Lowercase(Trim(word.substr(0, equals)));
  std::string value(equals == std::string::npos ? "" : Trim(word.substr(equals + 1)));
  if (kFlags.contains(key)) {
    if (equals != std::string::npos)
      throw InputError("'" + key + "' of --layout takes no value", "write only " + key);
    spec.*kFlags.at(key) = true;
    return;
  }
  Words known = {"bits", "ignore", "keep"};
  for (const auto& [name, member] : kNames) known.push_back(name);
  if (std::ranges::count(known, key) == 0) {
    for (const auto& [name, member] : kFlags) known.push_back(name);
    throw UnknownNameError("--layout word", key, known);
  }
  if (value.empty())
    throw InputError("'" + key + "' of --layout has no value", "write " + key + "=VALUE");
  // A shell completes a folder's name with a slash.
  if ((key == "ignore" || key == "test") && value.ends_with('/')) value.pop_back();
  if (key == "ignore") {
    spec.ignored.push_back(value);
  } else if (key == "keep") {
    spec.kept.push_back(value);
  } else if (key == "bits") {
    spec.bits = ParseNumber<int>(value).value_or(0);
    if (spec.bits < 8 || (spec.bits > 16 && spec.bits != 32))
      throw InputError("--layout has bits=" + value,
                       "give a number from 8 to 16, or 32 for tokens");
  } else if (!std::exchange(spec.*kNames.at(key), value).empty()) {
    throw InputError("--layout has '" + key + "' twice", "give it once");
  }
}

}  // namespace

LayoutSpec LayoutSpec::Parse(const std::string& text) {
  Words words;
  if (!SplitCells(text, ',', words))
    throw InputError("--layout has a quote that is not closed", "close it");
  LayoutSpec spec;
  for (const std::string& word : words) {
    if (!word.empty()) AddWord(word, spec);
  }
  if (spec.classes + spec.prefix + spec.suffix + spec.AsksForTable() > 1) {
    throw InputError("--layout names several sources of labels",
                     "give only one of classes, prefix, suffix and a table or its columns");
  }
  if (spec.NamesSplit()) spec.test_value = std::exchange(spec.test, "");
  if (!spec.val_value.empty() && spec.test_value.empty())
    throw InputError("--layout has 'val' alone", "write split=COLUMN,test=VALUE,val=VALUE");
  if (spec.NamesSplit() && (spec.prefix || spec.suffix)) {
    throw InputError("--layout has 'split', but prefix and suffix read no table",
                     "leave one of them out");
  }
  std::ranges::sort(spec.ignored);
  std::ranges::sort(spec.kept);
  return spec;
}

std::string LayoutSpec::Text() const {
  Words words;
  for (const auto& [key, member] : kFlags) {
    if (this->*member) words.push_back(key);
  }
  for (const auto& [key, member] : kNames) {
    if (!(this->*member).empty()) words.push_back(key + "=" + this->*member);
  }
  if (!test_value.empty()) words.push_back("test=" + test_value);
  for (const std::string& value : kept) words.push_back("keep=" + value);
  for (const std::string& name : ignored) words.push_back("ignore=" + name);
  if (bits != 0) words.push_back(Concat("bits=", bits));
  return Join(words, "\n");
}

}  // namespace trainbench::data
