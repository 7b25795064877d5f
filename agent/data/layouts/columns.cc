#include "agent/data/layouts/columns.h"

#include <algorithm>

namespace trainbench::data {

std::string ColumnKey(std::string_view name) { return Join(WordsOf(name), ""); }

bool IsLabelColumn(std::string_view name) {
  return IsOneOf(ColumnKey(name), {"label", "labels", "labelid", "labelname", "class", "classid",
                                   "classname", "category", "categoryid", "target", "digit", "y"});
}

bool IsIndexColumn(std::string_view name) {
  return name.empty() || IsOneOf(ColumnKey(name), {"index", "unnamed0"});
}

std::string ColumnName(const Words& header, size_t column) {
  return header[column].empty() ? std::to_string(column + 1) : "'" + header[column] + "'";
}

bool HasNames(const Words& header) { return std::ranges::count(header, "") < std::ssize(header); }

size_t ColumnCalled(const Words& header, const std::string& name) {
  auto found = std::ranges::find(header, name);
  if (found == header.end() && !ColumnKey(name).empty())
    found = std::ranges::find(header, ColumnKey(name), ColumnKey);
  if (found != header.end()) return found - header.begin();
  const size_t number = ParseNumber<size_t>(name).value_or(0);
  if (number >= 1 && number <= header.size()) return number - 1;
  throw UnclearColumn(
      Concat("has no column '", name, "', but ",
             HasNames(header) ? Abridged(header) : Concat("columns 1 to ", header.size())));
}

const std::string& CellOf(const Words& row, size_t column) {
  static const std::string none;
  return column < row.size() ? row[column] : none;
}

}  // namespace trainbench::data
