#include "agent/data/files/lines.h"

#include <algorithm>
#include <utility>

#include "agent/data/files/bytes.h"
#include "common/core/text.h"

namespace trainbench::data {

bool Lines::Fill() {
  while (position_ == chunk_.size()) {
    chunk_ = in_.Next();
    position_ = 0;
    if (chunk_.empty()) return false;
    for (const char letter : ignored_) std::erase(chunk_, letter);
  }
  return true;
}

bool Lines::Read(std::string& line) {
  line.clear();
  if (std::exchange(after_return_, false) && Fill() && chunk_[position_] == '\n') ++position_;
  if (!Fill()) return false;
  ++number_;
  do {
    const auto start = chunk_.begin() + position_;
    const auto end =
        std::find_if(start, chunk_.end(), [](char c) { return c == '\n' || c == '\r'; });
    line.append(start, end);
    position_ += end - start;
    if (line.size() > most_line_bytes_) {
      throw Malformed("has a line above the limit of " + FormatBytes(most_line_bytes_));
    }
  } while (position_ == chunk_.size() && Fill());
  if (position_ < chunk_.size()) after_return_ = chunk_[position_++] == '\r';
  return true;
}

}  // namespace trainbench::data
