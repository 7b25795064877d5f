#include "agent/daemon/log.h"

#include <utility>

#include "common/base/text.h"

namespace trainbench::agent {
namespace {

constexpr size_t kLastLines = 5;
constexpr size_t kLastLineBytes = 300;

// Each line is an event and a row, even an empty one.
size_t CostOf(std::string_view line) { return line.size() + 64; }

// Drops the words at the cut, since a part of a secret would not be recognised and masked.
std::string Rejoined(std::string_view line) {
  constexpr size_t kLongestWord = 512;
  std::string_view start = line.substr(0, line.size() / 2), end = line.substr(line.size() / 2);
  const size_t last = start.find_last_of(" \t\r");
  start.remove_suffix(
      std::min(kLongestWord, last == std::string::npos ? last : start.size() - last));
  end.remove_prefix(std::min(kLongestWord, end.find_first_of(" \t\r")));
  return Concat(start, " [line cut] ", end);
}

}  // namespace

void BoundedLog::Add(std::string_view line, bool cut) {
  std::string text = cut ? Rejoined(line) : std::string(line);
  if (!Trim(text).empty()) last_lines_.push_back(text.substr(0, kLastLineBytes));
  if (last_lines_.size() > kLastLines) last_lines_.pop_front();
  if (head_bytes_ < kMostBytes / 2) {
    head_bytes_ += CostOf(text);
    return keep_(ValidUtf8(text));
  }
  tail_bytes_ += CostOf(tail_.emplace_back(std::move(text)));
  for (; tail_bytes_ > kMostBytes / 2; ++dropped_lines_) {
    tail_bytes_ -= CostOf(tail_.front());
    tail_.pop_front();
  }
}

void BoundedLog::Close() {
  if (dropped_lines_ > 0) keep_(Concat("[log cut: ", dropped_lines_, " lines are left out here]"));
  for (const std::string& line : std::exchange(tail_, {})) keep_(ValidUtf8(line));
}

std::string BoundedLog::LastOutput() const {
  return last_lines_.empty() ? "" : "; its last output: " + ValidUtf8(Join(last_lines_, " | "));
}

}  // namespace trainbench::agent
