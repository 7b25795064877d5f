#include "agent/data/layouts/columns.h"

#include <algorithm>

namespace trainbench::data {
namespace {

Role RoleOfCell(const std::string& column, const std::string& cell) {
  const std::string value = ColumnKey(cell);
  if (column.starts_with("is") && IsOneOf(value, {"true", "false", "1", "0"})) {
    const bool yes = IsOneOf(value, {"true", "1"});
    const Role role = RoleOf(column.substr(2));
    if (role == Role::kUnnamed || yes) return role;
    return role == Role::kTrain ? Role::kTest : Role::kTrain;
  }
  // FER2013 validates on its public test set, and tests on the private one.
  if (IsOneOf(value, {"publictest", "dev", "eval"})) return Role::kValidation;
  return value == "privatetest" ? Role::kTest : RoleOf(cell);
}

}  // namespace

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
             HasNames(header) ? Some(header) : Concat("columns 1 to ", header.size())));
}

std::optional<size_t> SplitColumn(const Words& header, const Words& first_row,
                                  const LayoutSpec& spec) {
  if (!spec.split.empty()) return ColumnCalled(header, spec.split);
  for (size_t i = 0; i < header.size(); ++i) {
    const std::string key = ColumnKey(header[i]);
    const bool named =
        key.starts_with("is") ||
        HasWord(header[i], {"split", "usage", "set", "subset", "dataset", "partition", "phase"});
    const std::string& cell = CellOf(first_row, i);
    if (named && RoleOfCell(key, cell) != Role::kUnnamed) return i;
    // These names leave no doubt, so a faulty cell is reported. Numbers are folds, not splits.
    if (IsOneOf(key, {"split", "usage"}) && !ParseNumber<int>(cell)) return i;
  }
  return std::nullopt;
}

Role RoleOfRow(const Words& header, const Words& row, size_t column, uint64_t line) {
  const Role role = RoleOfCell(ColumnKey(header[column]), CellOf(row, column));
  if (role != Role::kUnnamed) return role;
  throw Malformed(Concat("has the split '", CellOf(row, column).substr(0, 40), "' in line ", line,
                         ", which is not train, val or test"));
}

const std::string& CellOf(const Words& row, size_t column) {
  static const std::string none;
  return column < row.size() ? row[column] : none;
}

}  // namespace trainbench::data
