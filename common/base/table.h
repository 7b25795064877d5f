#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "common/base/cell.h"

namespace trainbench {

using Row = std::vector<Cell>;

struct Table {
  std::vector<std::string> columns;
  std::vector<Row> rows;

  // Throws std::out_of_range for a column that is not there.
  size_t Index(std::string_view column) const;
  const Cell& At(const Row& row, std::string_view column) const { return row[Index(column)]; }
  Table Select(const std::vector<std::string>& wanted) const;
  // Leaves out the columns that are NULL in every row.
  Table WithoutEmptyColumns() const;
};

// Lets the equal texts of a table share their memory.
class TextPool {
 public:
  Cell Of(size_t column, std::string_view text);

 private:
  std::vector<std::unordered_map<std::string_view, Cell>> recent_;
};

// NULL becomes the empty text, and a number keeps every digit.
std::string TextOf(const Cell& cell);
std::optional<double> NumberOf(const Cell& cell);

enum class TableFormat { kTable, kJson, kCsv, kMarkdown };

// Takes "table", "json", "csv" or "markdown". Throws InputError.
TableFormat ParseTableFormat(std::string_view name);

// JSON and CSV keep every digit; the other two round for reading. Text is never trusted: it
// cannot steer a terminal, break the table or become a spreadsheet's formula.
std::string Render(const Table& table, TableFormat format);
void Write(std::ostream& out, const Table& table, TableFormat format);

// Gives four significant digits, or separates the thousands: "0.8712", "12,345".
std::string FormatNumber(double value);

// Shows control characters as escapes, such as \x1b. Newlines and tabs stay if `multiline`.
std::string EscapeForTerminal(std::string_view text, bool multiline = false);

}  // namespace trainbench
