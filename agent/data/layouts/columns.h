// What the names and cells of a table's columns mean. A table without a header has empty names.
#pragma once

#include <string>
#include <string_view>

#include "agent/data/files/bytes.h"
#include "agent/data/layouts/layout.h"

namespace trainbench::data {

// A table may be sound, but it is not clear that it has the column which is wanted.
class UnclearColumn : public Malformed {
 public:
  using Malformed::Malformed;
};

// Returns the same key for "Image ID", "image_id" and "ImageId".
std::string ColumnKey(std::string_view name);

bool IsLabelColumn(std::string_view name);
// Returns whether the column only counts the rows, as the index of pandas does.
bool IsIndexColumn(std::string_view name);

// Returns the name in quotes, or the number of a column that has no name.
std::string ColumnName(const Words& header, size_t column);
bool HasNames(const Words& header);

// Returns the column that the user means by a name, or by a number from 1. Throws UnclearColumn.
size_t ColumnCalled(const Words& header, const std::string& name);

// Returns an empty cell beyond the row's end.
const std::string& CellOf(const Words& row, size_t column);

}  // namespace trainbench::data
