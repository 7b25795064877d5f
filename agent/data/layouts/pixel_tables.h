// Tables with a row for each square grey image. The readers throw InputError or Malformed.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "agent/data/layouts/layout.h"

namespace trainbench::data {

inline constexpr const char* kPixelTableAdvice =
    "each row needs a class number and the pixels of a square grey image, from 0 to 255";

// Collects the rows of all tables, in a temporary file for each split.
class PixelRows {
 public:
  explicit PixelRows(const Context& context) : context_(context) {}

  void Add(const fs::path& path, uint64_t line, Role role, const std::string& image, int64_t label);
  std::map<Role, LabelledImages> Splits() &&;

 private:
  struct Rows {
    File file;
    size_t pixels;
    std::vector<int64_t> labels;
  };

  const Context& context_;
  std::map<Role, Rows> splits_;
};

// Returns the cell as a whole number from 0 to `most`.
int64_t WholeCell(std::string_view cell, double most, uint64_t line, size_t column);

struct TableSummary {
  // The name of the column of labels; empty if the table has none, and so adds no rows.
  std::string label;
  uint64_t rows = 0;
};

// A wide table has a column for each pixel. Rows have `role` unless a column gives theirs.
bool IsWideTable(const fs::path& path);
TableSummary ReadWideTable(const fs::path& path, Role role, const LayoutSpec& spec,
                           PixelRows& samples);

// A packed table has all pixels of an image in one cell, as FER2013 does.
bool IsPackedTable(const fs::path& path);
TableSummary ReadPackedTable(const fs::path& path, Role role, const LayoutSpec& spec,
                             PixelRows& samples);

}  // namespace trainbench::data
