#include "agent/data/layouts/csv_rows.h"

#include <algorithm>

#include "common/core/text.h"

namespace trainbench::data {
namespace {

using namespace std::string_view_literals;

constexpr size_t kMostLineBytes = 16 << 20;
constexpr uint64_t kMostTitleLines = 100;
// A label and 2x2 pixels.
constexpr ptrdiff_t kLeastCells = 5;

char SeparatorOf(std::string_view line) {
  // Commas can also be decimal marks, and spaces padding.
  for (const char separator : {';', '\t', '|', ','}) {
    if (std::ranges::count(line, separator) >= kLeastCells - 1) return separator;
  }
  return line.find(',') == std::string_view::npos ? ' ' : ',';
}

std::string_view Bare(std::string_view cell) {
  constexpr std::string_view kPadding = " \t\"'\xc2\xa0";
  const auto plain = [](unsigned char letter) { return letter > '\'' && letter < 0x80; };
  if (!cell.empty() && plain(cell.front()) && plain(cell.back())) return cell;
  cell.remove_prefix(std::min(cell.find_first_not_of(kPadding), cell.size()));
  return cell.substr(0, cell.find_last_not_of(kPadding) + 1);
}

// pandas names columns 0, 1, 2 and so on if nobody else does.
bool CountsUp(const std::vector<std::string_view>& cells) {
  const size_t first = CsvNumber(cells[0]) ? 0 : 1;
  const size_t base = cells[first] == "1" ? 1 : 0;
  for (size_t i = first; i + 1 < cells.size(); ++i) {
    if (cells[i] != std::to_string(base + i - first)) return false;
  }
  // Among fewer, these could be pixels.
  return cells.size() > 257 || !CsvNumber(cells.front()) || !CsvNumber(cells.back());
}

}  // namespace

std::optional<double> CsvNumber(std::string_view cell) {
  if (const auto whole = ParseNumber<int>(cell)) return *whole;
  std::string text(cell.substr(cell.starts_with('+') ? 1 : 0));
  std::ranges::replace(text, ',', '.');
  return ParseNumber<double>(text);
}

// What matters is ASCII, so UTF-16 needs only its zero bytes dropped. DOS ends a file with 0x1a.
CsvRows::CsvRows(const fs::path& path) : lines_(path, kMostLineBytes, {'\0', '\x1a'}) {
  while (LineNumber() < kMostTitleLines && ReadLine()) {
    // np.savetxt writes its header as a comment.
    const bool comment = line_.starts_with("# ");
    if (comment) line_.erase(0, 1);
    separator_ = SeparatorOf(line_);
    SplitLine();
    const auto filled = std::ssize(cells_) - std::ranges::count(cells_, "");
    if (filled < kLeastCells) continue;
    const auto numbers =
        std::ranges::count_if(cells_, [](auto cell) { return CsvNumber(cell).has_value(); });
    if (4 * numbers >= 3 * filled && !(header_.empty() && CountsUp(cells_))) {
      if (comment) continue;
      if (2 * header_.size() < cells_.size()) header_.clear();  // It was a wordy title.
      return;
    }
    if (cells_.size() < header_.size()) continue;
    header_.clear();
    for (const std::string_view cell : cells_) header_.push_back(Lowercase(cell));
  }
  cells_.clear();
}

bool CsvRows::ReadLine() {
  if (!lines_.Read(line_)) return false;
  for (const std::string_view mark : {kUtf8Mark, "\xff\xfe"sv, "\xfe\xff"sv}) {
    if (line_.starts_with(mark)) line_.erase(0, mark.size());
  }
  return true;
}

void CsvRows::SplitLine() {
  cells_.clear();
  for (auto start = line_.cbegin();; ++start) {
    const auto end = std::find(start, line_.cend(), separator_);
    const std::string_view cell = Bare({start, end});
    if (!cell.empty() || separator_ != ' ') cells_.push_back(cell);
    if (end == line_.cend()) break;
    start = end;
  }
  while (!cells_.empty() && cells_.back().empty()) cells_.pop_back();
}

// Files that were joined repeat it.
bool CsvRows::IsHeader() const {
  return std::ranges::equal(cells_, header_, {},
                            [](std::string_view cell) { return Lowercase(cell); });
}

void CsvRows::Next() {
  while (ReadLine()) {
    SplitLine();
    // A full row that starts with "#N/A" is no comment.
    const bool comment = line_.starts_with(std::ssize(cells_) < kLeastCells ? "#" : "# ");
    if (!cells_.empty() && !comment && !IsHeader()) return;
  }
  cells_.clear();
}

}  // namespace trainbench::data
