#pragma once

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
  // 0 unless given.
  int bits = 0;

  // Throws InputError.
  static LayoutSpec Parse(const std::string& text);
  // The same for every spelling of the same words, and empty if there are none.
  std::string Text() const;
  bool NamesSplit() const { return !split.empty() && split != "none"; }
  bool Keeps(const std::string& value) const;
  bool AsksForTable() const { return !table.empty() || !file.empty() || !label.empty(); }
};

}  // namespace trainbench::data
