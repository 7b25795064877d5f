#include "common/base/table.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <sstream>
#include <stdexcept>

#include "common/base/error.h"
#include "common/base/text.h"

namespace trainbench {
namespace {

template <typename... Values>
std::string Printf(const char* format, Values... values) {
  std::array<char, 64> buffer{};
  std::snprintf(buffer.data(), buffer.size(), format, values...);
  return buffer.data();
}

std::string Replace(std::string_view text, std::string_view characters, char prefix) {
  std::string out;
  for (const char c : text) {
    if (characters.find(c) != std::string_view::npos) out += prefix;
    out += c;
  }
  return out;
}

std::string JsonString(std::string_view text) {
  std::string out = "\"";
  for (const char c : Replace(ValidUtf8(text), "\"\\", '\\')) {
    const auto byte = static_cast<unsigned char>(c);
    out += byte < 0x20 || byte == 0x7F ? Printf("\\u%04x", byte) : std::string(1, c);
  }
  return out + '"';
}

std::string JsonValue(const Cell& cell) {
  if (cell.GetKind() == Cell::Kind::kText) return JsonString(cell.Text());
  const auto number = NumberOf(cell);
  return number && std::isfinite(*number) ? TextOf(cell) : "null";
}

void WriteJson(std::ostream& out, const Table& table) {
  Words keys;
  for (const std::string& column : table.columns) keys.push_back(JsonString(column) + ": ");
  out << '[';
  for (const Row& row : table.rows) {
    std::string line = &row == table.rows.data() ? "\n  {" : ",\n  {";
    for (size_t i = 0; i < row.size(); ++i)
      line += (i == 0 ? "" : ", ") + keys[i] + JsonValue(row[i]);
    out << line + '}';
  }
  out << (table.rows.empty() ? "]\n" : "\n]\n");
}

std::string CsvField(const Cell& cell) {
  if (cell.GetKind() != Cell::Kind::kText) return TextOf(cell);
  std::string text = EscapeForTerminal(TextOf(cell), /*multiline=*/true);
  if (Trim(text).find_first_of("=+-@") == 0) text.insert(0, "'");
  if (text.find_first_of(",;\"\n\t") == std::string::npos) return text;
  return '"' + Replace(text, "\"", '"') + '"';
}

void WriteCsv(std::ostream& out, const Table& table) {
  const auto add = [&](const auto& cells) {
    std::string line;
    for (size_t i = 0; i < cells.size(); ++i) line += (i == 0 ? "" : ",") + CsvField(cells[i]);
    out << line + '\n';
  };
  add(table.columns);
  for (const Row& row : table.rows) add(row);
}

size_t DisplayWidth(std::string_view text) {
  return std::ranges::count_if(text, [](char c) { return (c & 0xC0) != 0x80; });
}

void WriteAligned(std::ostream& out, const Table& table, bool markdown) {
  const auto readable = [&](const auto& cells) {
    Words line;
    for (const auto& value : cells) {
      const Cell& cell = value;
      const std::string text = cell == Cell() ? "-"
                               : cell.GetKind() == Cell::Kind::kReal
                                   ? FormatNumber(cell.Real())
                                   : EscapeForTerminal(TextOf(cell));
      line.push_back(markdown ? Replace(text, "\\|<*`[", '\\') : text);
    }
    return line;
  };
  const size_t count = table.columns.size();
  std::vector<size_t> widths(count, markdown ? 3 : 1);
  std::vector<bool> numeric(count);
  const auto measure = [&](const Words& line) {
    for (size_t i = 0; i < count; ++i) widths[i] = std::max(widths[i], DisplayWidth(line[i]));
  };
  measure(readable(table.columns));
  for (const Row& row : table.rows) {
    measure(readable(row));
    for (size_t i = 0; i < count; ++i) numeric[i] = numeric[i] || NumberOf(row[i]);
  }
  const auto write = [&](const Words& line) {
    std::string text = markdown ? "| " : "";
    for (size_t i = 0; i < count; ++i) {
      const std::string padding(widths[i] - DisplayWidth(line[i]), ' ');
      text += (numeric[i] ? padding + line[i] : line[i] + padding) + (markdown ? " | " : "  ");
    }
    out << text.erase(text.find_last_not_of(' ') + 1) + '\n';
  };
  Words rule;
  for (size_t i = 0; i < count; ++i) {
    rule.push_back(std::string(widths[i] - 1, '-') + (markdown && numeric[i] ? ':' : '-'));
  }
  write(readable(table.columns));
  write(rule);
  for (const Row& row : table.rows) write(readable(row));
}

}  // namespace

size_t Table::Index(std::string_view column) const {
  const auto found = std::ranges::find(columns, column);
  if (found == columns.end()) throw std::out_of_range(Concat("no column ", column));
  return found - columns.begin();
}

Table Table::Select(const std::vector<std::string>& wanted) const {
  Table selected{wanted, std::vector<Row>(rows.size())};
  for (Row& row : selected.rows) row.reserve(wanted.size());
  for (const std::string& column : wanted) {
    const size_t index = Index(column);
    for (size_t i = 0; i < rows.size(); ++i) selected.rows[i].push_back(rows[i][index]);
  }
  return selected;
}

Table Table::WithoutEmptyColumns() const {
  std::vector<std::string> filled;
  for (size_t i = 0; i < columns.size(); ++i) {
    const auto has_value = [&](const Row& row) { return row[i] != Cell(); };
    if (rows.empty() || std::ranges::any_of(rows, has_value)) filled.push_back(columns[i]);
  }
  return Select(filled);
}

Cell TextPool::Of(size_t column, std::string_view text) {
  constexpr size_t kMostRecent = 1024;  // A column of ids would only fill it.
  if (column >= recent_.size()) recent_.resize(column + 1);
  auto& recent = recent_[column];
  if (const auto found = recent.find(text); found != recent.end()) return found->second;
  if (recent.size() == kMostRecent) recent.clear();
  Cell cell{std::string(text)};
  recent.emplace(cell.Text(), cell);
  return cell;
}

std::string TextOf(const Cell& cell) {
  if (cell.GetKind() == Cell::Kind::kText) return cell.Text();
  if (cell.GetKind() == Cell::Kind::kInteger) return std::to_string(cell.Integer());
  if (cell == Cell()) return "";
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.begin(), digits.end(), cell.Real()).ptr};
}

std::optional<double> NumberOf(const Cell& cell) {
  if (cell.GetKind() == Cell::Kind::kInteger) return static_cast<double>(cell.Integer());
  if (cell.GetKind() == Cell::Kind::kReal) return cell.Real();
  return std::nullopt;
}

TableFormat ParseTableFormat(std::string_view name) {
  const std::vector<std::string> names = {"table", "json", "csv", "markdown"};
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) throw UnknownNameError("format", name, names);
  return static_cast<TableFormat>(found - names.begin());
}

void Write(std::ostream& out, const Table& table, TableFormat format) {
  if (format == TableFormat::kJson) return WriteJson(out, table);
  if (format == TableFormat::kCsv) return WriteCsv(out, table);
  WriteAligned(out, table, format == TableFormat::kMarkdown);
}

std::string Render(const Table& table, TableFormat format) {
  std::ostringstream out;
  Write(out, table, format);
  return std::move(out).str();
}

std::string FormatNumber(double value) {
  const double size = std::abs(value);
  if (!(size >= 999.95 && size < 1e15)) return Printf("%.4g", value);
  std::string digits = Printf("%.0f", size);
  for (size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, ",");
  return value < 0 ? "-" + digits : digits;
}

std::string EscapeForTerminal(std::string_view text, bool multiline) {
  const std::string valid = ValidUtf8(text);
  std::string out;
  for (size_t i = 0; i < valid.size(); ++i) {
    const auto byte = static_cast<unsigned char>(valid[i]);
    // U+0080 to U+009F are control characters too.
    if (byte == 0xC2 && static_cast<unsigned char>(valid[i + 1]) < 0xA0) {
      out += Printf("\\x%02x", static_cast<unsigned char>(valid[++i]));
    } else if ((byte >= 0x20 && byte != 0x7F) || (multiline && (byte == '\n' || byte == '\t'))) {
      out += valid[i];
    } else {
      out += byte == '\n' ? "\\n" : Printf("\\x%02x", byte);
    }
  }
  return out;
}

}  // namespace trainbench
