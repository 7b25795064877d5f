#pragma once

#include <deque>
#include <functional>
#include <string>
#include <string_view>

namespace trainbench::agent {

// What is kept of a process's output: its start, passed on at once, and its end, which has the
// cause of a failure.
class BoundedLog {
 public:
  static constexpr size_t kMostLineBytes = 4 << 10;
  static constexpr size_t kMostBytes = 256 << 10;

  // It gets valid UTF-8.
  explicit BoundedLog(std::function<void(const std::string&)> keep) : keep_(std::move(keep)) {}

  // With `cut`, the line's two halves are its start and its end.
  void Add(std::string_view line, bool cut);
  // Passes on the end.
  void Close();

  // "; its last output: ...", or nothing.
  std::string LastWords() const;

 private:
  std::function<void(const std::string&)> keep_;
  size_t head_bytes_ = 0;
  std::deque<std::string> tail_;
  size_t tail_bytes_ = 0;
  size_t dropped_lines_ = 0;
  std::deque<std::string> last_lines_;
};

}  // namespace trainbench::agent
