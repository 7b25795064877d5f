#include "agent/data/layouts/csv_rows.h"

#include <algorithm>

#include "agent/data/files/cells.h"

namespace trainbench::data {
namespace {

// The shortest row holds a label and 2x2 pixels.
constexpr ptrdiff_t kLeastCells = 5;

char SeparatorOf(std::string_view line) {
  // Commas can also be decimal marks, and spaces padding.
  const ptrdiff_t least = std::max(kLeastCells - 1, std::ranges::count(line, ',') / 3);
  for (const char separator : {';', '\t', '|', ','}) {
    if (std::ranges::count(line, separator) >= least) return separator;
  }
  return line.find(',') == std::string_view::npos ? ' ' : ',';
}

// pandas names columns 0, 1, 2 and so on if nobody else does.
bool CountsUp(const Words& cells) {
  const size_t first = CsvNumber(cells[0]) ? 0 : 1;
  const size_t base = cells[first] == "1" ? 1 : 0;
  for (size_t i = first; i + 1 < cells.size(); ++i) {
    if (cells[i] != std::to_string(base + i - first)) return false;
  }
  // In a shorter row, such numbers could be pixels.
  return cells.size() > 257 || !CsvNumber(cells.front()) || !CsvNumber(cells.back());
}

}  // namespace

std::optional<double> CsvNumber(std::string_view cell) {
  if (const auto whole = ParseNumber<int>(cell)) return *whole;
  std::string text(cell.substr(cell.starts_with('+') ? 1 : 0));
  std::ranges::replace(text, ',', '.');
  return ParseNumber<double>(text);
}

CsvRows::CsvRows(const fs::path& path) : lines_(path, kMostRowBytes) {
  while (LineNumber() < kMostTitleLines && lines_.Read(line_)) {
    // np.savetxt writes its header as a comment.
    const bool comment = line_.starts_with("# ");
    if (comment) line_.erase(0, 1);
    separator_ = SeparatorOf(line_);
    ReadCells(line_, lines_, separator_, cells_);
    const auto filled = std::ssize(cells_) - std::ranges::count(cells_, "");
    if (filled < kLeastCells) continue;
    const auto numbers =
        std::ranges::count_if(cells_, [](const auto& cell) { return CsvNumber(cell).has_value(); });
    if (4 * numbers >= 3 * filled && !(header_.empty() && CountsUp(cells_))) {
      if (comment) continue;
      if (2 * header_.size() < cells_.size()) header_.clear();  // It was a wordy title.
      return;
    }
    if (cells_.size() < header_.size()) continue;
    header_.clear();
    for (const std::string& cell : cells_) header_.push_back(Lowercase(cell));
  }
  cells_.clear();
}

// Files that were joined repeat the header.
bool CsvRows::IsHeader() const {
  return std::ranges::equal(cells_, header_, {},
                            [](std::string_view cell) { return Lowercase(cell); });
}

void CsvRows::Next() {
  while (lines_.Read(line_)) {
    ReadCells(line_, lines_, separator_, cells_);
    // A full row that starts with "#N/A" is no comment.
    const bool comment = line_.starts_with(std::ssize(cells_) < kLeastCells ? "#" : "# ");
    if (!cells_.empty() && !comment && !IsHeader()) return;
  }
  cells_.clear();
}

}  // namespace trainbench::data
