#pragma once

#include <string>
#include <string_view>

#include "agent/data/files/lines.h"
#include "common/base/text.h"

namespace trainbench::data {

// Parses a record of CSV into cells without quotes or padding, and drops empty cells at its end.
// Several spaces separate as one does. Returns false if the record ends inside quotes.
bool SplitCells(std::string_view record, char separator, Words& cells);

// The same for a record that starts with `line`. While a quote is open, it adds the next of
// `lines`. Throws Malformed if the quote is never closed.
void ReadCells(std::string& line, Lines& lines, char separator, Words& cells);

}  // namespace trainbench::data
