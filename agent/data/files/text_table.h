#pragma once

#include <string>

#include "agent/data/files/lines.h"
#include "common/base/text.h"

namespace trainbench::data {

// The rows of a table of a few columns, separated by tabs, semicolons, bars, commas or spaces. In a
// file of JSON lines, the first object's keys come as a row of their own before its values.
// Failures throw InputError or Malformed.
class TextTable {
 public:
  explicit TextTable(const fs::path& path);

  // Skips empty rows, and returns false after the last one.
  bool Read(Words& cells);
  uint64_t LineNumber() const { return lines_.Number(); }

 private:
  void ParseJson(Words& cells);

  Lines lines_;
  std::string line_;
  bool json_;
  char separator_;
  Words keys_;
  bool owes_values_ = false;
};

}  // namespace trainbench::data
