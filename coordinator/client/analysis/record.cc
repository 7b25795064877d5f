#include "coordinator/client/analysis/record.h"

#include <algorithm>
#include <map>
#include <numeric>

namespace trainbench::analysis {

Row Record::Cells(const Words& columns) const {
  Row cells;
  for (const std::string& column : columns) cells.push_back((*this)[column]);
  return cells;
}

Records RecordsOf(const Table& table) {
  Records records;
  records.reserve(table.rows.size());
  for (const Row& row : table.rows) records.emplace_back(table, row);
  return records;
}

Records Where(const Records& records, std::string_view column, const Cell& value) {
  return Where(records, [&](const Record& record) { return record[column] == value; });
}

std::vector<Records> GroupBy(const Records& records, const Words& columns) {
  std::vector<Records> groups;
  std::map<Row, size_t> index;
  for (const Record& record : records) {
    const auto [entry, is_new] = index.emplace(record.Cells(columns), groups.size());
    if (is_new) groups.emplace_back();
    groups[entry->second].push_back(record);
  }
  return groups;
}

std::map<Cell, Records> IndexBy(const Records& records, std::string_view column) {
  std::map<Cell, Records> index;
  for (const Record& record : records) index[record[column]].push_back(record);
  return index;
}

bool AllEqual(const Records& records, std::string_view column) {
  return std::ranges::all_of(
      records, [&](const Record& record) { return record[column] == records.front()[column]; });
}

std::vector<double> Numbers(const Records& records, std::string_view column) {
  std::vector<double> numbers;
  for (const Record& record : records) {
    if (const auto number = record.Find(column)) numbers.push_back(*number);
  }
  return numbers;
}

std::optional<double> Mean(const Records& records, std::string_view column) {
  const std::vector<double> numbers = Numbers(records, column);
  if (numbers.empty()) return std::nullopt;
  return std::reduce(numbers.begin(), numbers.end()) / numbers.size();
}

Cell CellOf(const std::optional<double>& number) { return number ? Cell(*number) : Cell(); }

Cell TextOrNull(const std::string& text) { return text.empty() ? Cell() : Cell(text); }

}  // namespace trainbench::analysis
