#include <algorithm>

#include "agent/data/files/cells.h"
#include "agent/data/files/text_table.h"
#include "agent/data/layouts/columns.h"
#include "agent/data/layouts/csv_rows.h"
#include "agent/data/layouts/pixel_tables.h"
#include "agent/data/layouts/raw_images.h"
#include "agent/data/layouts/split_column.h"

namespace trainbench::data {
namespace {

std::vector<std::string_view> ValuesIn(std::string_view cell) {
  std::vector<std::string_view> values;
  for (std::string_view value; !(value = NextWord(cell, " ,;[]\t\n")).empty();)
    values.push_back(value);
  return values;
}

bool IsPackedImage(const std::string& cell) {
  const std::vector<std::string_view> values = ValuesIn(cell);
  return SquareSide(std::ssize(values)) >= 4 &&
         std::ranges::all_of(values,
                             [](std::string_view value) { return CsvNumber(value).has_value(); });
}

// Reads up to the first row with all pixels of an image in one cell.
bool FindPackedRow(TextTable& table, Words& header, Words& row) {
  // A table with more has a column for each pixel.
  constexpr size_t kMostColumns = 63;
  while (table.LineNumber() < kMostTitleLines && table.Read(row) && row.size() <= kMostColumns) {
    if (row.size() > 1 || !header.empty()) {
      if (std::ranges::any_of(row, IsPackedImage)) return true;
    }
    if (row.size() >= header.size()) header = row;
  }
  return false;
}

}  // namespace

bool IsPackedTable(const fs::path& path) {
  TextTable table(path);
  Words header;
  Words row;
  return FindPackedRow(table, header, row);
}

TableSummary ReadPackedTable(const fs::path& path, Role role, const LayoutSpec& spec,
                             PixelRows& samples) {
  TextTable table(path);
  Words header;
  Words row;
  FindPackedRow(table, header, row);
  header.resize(std::max(header.size(), row.size()));
  const size_t pixels = std::ranges::find_if(row, IsPackedImage) - row.begin();
  std::optional<SplitColumn> split = SplitColumn::Find(path, header, {&row, 1}, spec);
  std::vector<size_t> labels;
  for (size_t i = 0; i < header.size(); ++i) {
    const bool index = i == 0 && header.size() > 2 && IsIndexColumn(header[i]);
    const bool splits = split && i == split->Index();
    if (i != pixels && !splits && !index && ColumnKey(header[i]) != "id") labels.push_back(i);
  }
  const auto is_named = [&](size_t i) {
    return IsLabelColumn(header[i]) || ColumnKey(header[i]) == "emotion";
  };
  if (std::ranges::any_of(labels, is_named)) std::erase_if(labels, std::not_fn(is_named));
  if (!spec.label.empty()) labels = {ColumnCalled(header, spec.label)};
  if (labels.size() > 1) {
    throw InputError(path.string() + " has no column that is clearly the label (it has " +
                         Abridged(header) + ")",
                     "pass --layout label=COLUMN");
  }
  TableSummary summary;
  if (!labels.empty()) summary.label = ColumnName(header, labels[0]);
  std::string image;
  do {
    if (row == header || row[0].starts_with("# ")) continue;
    ++summary.rows;
    if (labels.empty()) continue;
    const uint64_t line = table.LineNumber();
    image.clear();
    for (const std::string_view value : ValuesIn(CellOf(row, pixels)))
      image += static_cast<char>(WholeCell(value, 255, line, pixels));
    if (!SquareSide(std::ssize(image)))
      throw Malformed(Concat("has ", image.size(), " pixels in line ", line));
    samples.Add(path, line, split ? split->RoleIn(row, Concat("line ", line)) : role, image,
                WholeCell(CellOf(row, labels[0]), INT32_MAX, line, labels[0]));
  } while (table.Read(row));
  if (split && !labels.empty()) split->RequireNamedValues();
  return summary;
}

}  // namespace trainbench::data
