#pragma once

#include <string>
#include <string_view>

#include "agent/data/files/lines.h"
#include "common/base/text.h"

namespace trainbench::data {

inline constexpr size_t kMostRowBytes = 16 << 20;
inline constexpr uint64_t kMostTitleLines = 100;

// Parses a record of CSV into cells without quotes or padding, and drops empty cells at its end.
// Several spaces separate as one does. Returns false if the record ends inside quotes.
bool SplitCells(std::string_view record, char separator, Words& cells);

// Parses a record that starts with `line`, adding further `lines` while a quote is open. Throws
// Malformed if the quote is never closed.
void ReadCells(std::string& line, Lines& lines, char separator, Words& cells);

// Takes the next word off `text`. The word is empty at the end.
std::string_view NextWord(std::string_view& text, std::string_view separators = " \t");

}  // namespace trainbench::data
