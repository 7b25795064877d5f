#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/table.h"
#include "common/base/text.h"

namespace trainbench::analysis {

// One row, read by column name. The table must outlive it.
class Record {
 public:
  Record(const Table& table, const Row& row) : table_(&table), row_(&row) {}

  const Cell& operator[](std::string_view column) const { return table_->At(*row_, column); }
  std::string Text(std::string_view column) const { return TextOf((*this)[column]); }
  std::optional<double> Find(std::string_view column) const { return NumberOf((*this)[column]); }
  // 0 for NULL.
  double Number(std::string_view column) const { return Find(column).value_or(0); }
  Row Cells(const Words& columns) const;

 private:
  const Table* table_;
  const Row* row_;
};

using Records = std::vector<Record>;

Records RecordsOf(const Table& table);

template <typename Test>
Records Where(Records records, Test test) {
  std::erase_if(records, [&](const Record& record) { return !test(record); });
  return records;
}
Records Where(const Records& records, std::string_view column, const Cell& value);

// Those that agree in all these columns, in the order in which each group first appears.
std::vector<Records> GroupBy(const Records& records, const Words& columns);

// The same groups, to be looked up by their value in one column.
std::map<Cell, Records> IndexBy(const Records& records, std::string_view column);

bool AllEqual(const Records& records, std::string_view column);

// Leaves out NULL.
std::vector<double> Numbers(const Records& records, std::string_view column);
std::optional<double> Mean(const Records& records, std::string_view column);

Cell CellOf(const std::optional<double>& number);
Cell TextOrNull(const std::string& text);

}  // namespace trainbench::analysis
