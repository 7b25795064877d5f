#pragma once

#include <algorithm>
#include <string>

#include "common/base/text.h"

namespace trainbench::data {

// What the user says about a source whose files could be understood in several ways. docs/data.md
// describes each member as a word of --layout.
struct LayoutSpec {
  bool classes = false;
  bool parts = false;
  bool prefix = false;
  bool suffix = false;
  std::string table;
  std::string file;
  std::string label;
  std::string split;
  std::string test;
  // With split=COLUMN, test= and val= give values of that column.
  std::string test_value;
  std::string val_value;
  Words ignored;
  Words kept;
  // It is 0 unless it was given.
  int bits = 0;

  static LayoutSpec Parse(const std::string& text);
  // Returns the same text for every spelling of the same words, and an empty one for no words.
  std::string Text() const;
  bool NamesSplit() const { return !split.empty() && split != "none"; }
  bool Keeps(const std::string& value) const { return std::ranges::binary_search(kept, value); }
  bool AsksForTable() const { return !table.empty() || !file.empty() || !label.empty(); }
};

}  // namespace trainbench::data
