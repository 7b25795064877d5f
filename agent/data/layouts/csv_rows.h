#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "agent/data/files/lines.h"
#include "common/base/text.h"

namespace trainbench::data {

// The rows of a wide table of numbers, as people and spreadsheets save it: gzipped or not, in UTF-8
// or UTF-16, with any line ends, and separated by commas, semicolons, tabs, bars or spaces. Titles,
// comments and empty rows are passed over. Failures throw InputError or Malformed.
class CsvRows {
 public:
  // Stops at the first row of numbers, if there is one near the start.
  explicit CsvRows(const fs::path& path);

  // The names are in lower case. There are none if the file has no header.
  const std::vector<std::string>& Header() const { return header_; }
  // The cells have no quotes or padding, and there are none after the last row.
  const Words& Cells() const { return cells_; }
  uint64_t LineNumber() const { return lines_.Number(); }
  void Next();

 private:
  bool IsHeader() const;

  Lines lines_;
  std::string line_;
  char separator_ = ',';
  std::vector<std::string> header_;
  Words cells_;
};

// Accepts "7", "+7", "7.0", "7,0" and "7e0".
std::optional<double> CsvNumber(std::string_view cell);

}  // namespace trainbench::data
