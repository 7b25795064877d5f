#pragma once

#include <deque>
#include <functional>
#include <string>
#include <string_view>

namespace trainbench::agent {

// Keeps a bounded part of a process's output. The start is passed on at once. The end is kept too,
// since it has the cause of a failure.
class BoundedLog {
 public:
  static constexpr size_t kMostLineBytes = 4 << 10;
  static constexpr size_t kMostBytes = 256 << 10;

  // `keep` gets valid UTF-8.
  explicit BoundedLog(std::function<void(const std::string&)> keep) : keep_(std::move(keep)) {}

  // With `cut`, the line's two halves are its start and its end.
  void Add(std::string_view line, bool cut);
  // Passes on the end.
  void Close();

  // Returns "; its last output: ...", or an empty string.
  std::string LastOutput() const;

 private:
  std::function<void(const std::string&)> keep_;
  size_t head_bytes_ = 0;
  std::deque<std::string> tail_;
  size_t tail_bytes_ = 0;
  size_t dropped_lines_ = 0;
  std::deque<std::string> last_lines_;
};

}  // namespace trainbench::agent
