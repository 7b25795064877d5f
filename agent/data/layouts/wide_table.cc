#include <algorithm>

#include "agent/data/layouts/columns.h"
#include "agent/data/layouts/csv_rows.h"
#include "agent/data/layouts/pixel_tables.h"
#include "agent/data/layouts/raw_images.h"
#include "agent/data/layouts/split_column.h"

namespace trainbench::data {
namespace {

struct Columns {
  size_t count = 0;
  std::optional<size_t> label;
  // It is true if only its position makes that column the label.
  bool label_by_place = false;
  std::optional<SplitColumn> split;
  std::vector<size_t> pixels;
};

Words HeaderOf(const CsvRows& rows) {
  return rows.Header().empty() ? Words(rows.Cells().size()) : rows.Header();
}

Columns ColumnsOf(const fs::path& path, const CsvRows& rows, const LayoutSpec& spec) {
  const Words& header = rows.Header();
  Columns columns{.count = HeaderOf(rows).size(),
                  .split = SplitColumn::Find(path, HeaderOf(rows), {&rows.Cells(), 1}, spec)};
  if (!spec.label.empty()) columns.label = ColumnCalled(HeaderOf(rows), spec.label);
  for (size_t i = 0; i < columns.count; ++i) {
    const std::string name = header.empty() ? "pixel" : header[i];
    if (!columns.label && IsLabelColumn(name)) columns.label = i;
    const bool splits = columns.split && i == columns.split->Index();
    if (i != columns.label && !splits && !IsIndexColumn(name) &&
        !IsOneOf(name, {"id", "imageid"})) {
      columns.pixels.push_back(i);
    }
  }
  std::vector<size_t>& pixels = columns.pixels;
  if (!columns.label && SquareSide(std::ssize(pixels) - 1)) {
    const bool last = !header.empty() &&
                      WithoutDigits(header[pixels[0]]) == WithoutDigits(header[pixels[1]]) &&
                      WithoutDigits(header[pixels[0]]) != WithoutDigits(header[pixels.back()]);
    columns.label = last ? pixels.back() : pixels.front();
    columns.label_by_place = header.empty() || ParseNumber<int>(header[*columns.label]);
    std::erase(pixels, *columns.label);
  }
  if (header.empty() || pixels.empty()) return columns;
  // Pixels are the many columns whose names differ only in a number; others are remarks.
  const std::string stem = WithoutDigits(header[pixels[pixels.size() / 2]]);
  std::vector<size_t> alike = pixels;
  std::erase_if(alike, [&](size_t i) { return WithoutDigits(header[i]) != stem; });
  if (SquareSide(std::ssize(alike)) && 2 * alike.size() > pixels.size()) {
    // Tools that sort columns by name put pixel10 before pixel2.
    std::ranges::stable_sort(alike, NaturalLess,
                             [&](size_t i) -> std::string_view { return header[i]; });
    pixels = alike;
  }
  return columns;
}

bool LookLikeClasses(const std::set<int64_t>& values) {
  return values.size() > 1 && *values.begin() <= 1 &&
         *values.rbegin() - *values.begin() + 1 == std::ssize(values);
}

}  // namespace

bool IsWideTable(const fs::path& path) {
  // Narrower tables beside a data set are notes or results.
  constexpr int64_t kLeastSide = 8;
  const CsvRows rows(path);
  const LayoutSpec spec;
  return !rows.Cells().empty() &&
         SquareSide(std::ssize(ColumnsOf(path, rows, spec).pixels)) >= kLeastSide;
}

TableSummary ReadWideTable(const fs::path& path, Role role, const LayoutSpec& spec,
                           PixelRows& samples) {
  CsvRows rows(path);
  if (rows.Cells().empty())
    throw InputError(
        path.string() + (rows.LineNumber() == 0 ? " is empty" : " has no rows of pixels"),
        Concat(kPixelTableAdvice,
               "; for a table of labels, name the folder that holds it and the images"));
  const Words header = HeaderOf(rows);
  Columns columns = ColumnsOf(path, rows, spec);
  if (!SquareSide(std::ssize(columns.pixels)))
    throw Malformed(Concat("has ", columns.count, " columns"));
  TableSummary summary;
  std::string image;
  std::set<int64_t> first;
  std::set<int64_t> last;
  const size_t needed = std::max(columns.label.value_or(0), std::ranges::max(columns.pixels)) + 1;
  for (; !rows.Cells().empty(); rows.Next(), ++summary.rows) {
    if (!columns.label) continue;
    const Words& cells = rows.Cells();
    const uint64_t line = rows.LineNumber();
    if (cells.size() < needed || cells.size() > columns.count)
      throw Malformed(
          Concat("has ", cells.size(), " values in line ", line, ", not ", columns.count));
    image.clear();
    for (const size_t column : columns.pixels)
      image += static_cast<char>(WholeCell(cells[column], 255, line, column));
    const int64_t label = WholeCell(cells[*columns.label], INT32_MAX, line, *columns.label);
    samples.Add(path, line,
                columns.split ? columns.split->RoleIn(cells, Concat("line ", line)) : role, image,
                label);
    first.insert(label);
    last.insert(static_cast<uint8_t>(image.back()));
  }
  if (columns.split && columns.label) columns.split->RequireNamedValues();
  if (columns.label_by_place && LookLikeClasses(last) && !LookLikeClasses(first)) {
    throw InputError(
        path.string() +
            " does not name its labels, and its last column looks more like them than its first",
        "pass --layout label=COLUMN with the right column's name or number");
  }
  if (columns.label) summary.label = ColumnName(header, *columns.label);
  return summary;
}

}  // namespace trainbench::data
