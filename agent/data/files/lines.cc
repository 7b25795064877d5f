#include "agent/data/files/lines.h"

#include <iconv.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "agent/data/files/bytes.h"
#include "common/base/text.h"

namespace trainbench::data {
namespace {

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

// UTF-16 starts with its byte order mark, or with a letter of which one byte is zero.
const char* Utf16Of(std::string_view head) {
  if (head.size() < 2) return nullptr;
  if (head.starts_with("\xfe\xff") || head[0] == '\0') return "UTF-16BE";
  return head.starts_with("\xff\xfe") || head[1] == '\0' ? "UTF-16LE" : nullptr;
}

}  // namespace

Lines::Lines(const fs::path& path, size_t most_line_bytes)
    : in_(path), most_line_bytes_(most_line_bytes), converter_(nullptr, iconv_close) {
  const std::string_view head = in_.Next();
  if (const char* encoding = Utf16Of(head)) converter_.reset(iconv_open("UTF-8", encoding));
  undecoded_ = head;
}

void Lines::Decode(std::string_view bytes) {
  undecoded_ += bytes;
  position_ = 0;
  if (!converter_) {
    chunk_ = std::exchange(undecoded_, "");
    return;
  }
  chunk_.resize(2 * undecoded_.size());
  char* in = undecoded_.data();
  char* out = chunk_.data();
  size_t in_left = undecoded_.size();
  size_t out_left = chunk_.size();
  const bool failed = iconv(converter_.get(), &in, &in_left, &out, &out_left) == SIZE_MAX;
  if (failed && (errno != EINVAL || out == chunk_.data()))
    throw Malformed("is not whole text in UTF-8 or UTF-16");
  chunk_.resize(chunk_.size() - out_left);
  undecoded_.erase(0, undecoded_.size() - in_left);
}

bool Lines::Fill() {
  if (position_ == chunk_.size()) Decode(number_ == 0 ? "" : in_.Next());
  return !chunk_.empty();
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
  // Files that were joined have a mark in the middle too, and DOS ends a file with 0x1a.
  if (line.starts_with(kByteOrderMark)) line.erase(0, kByteOrderMark.size());
  if (line.ends_with('\x1a')) line.pop_back();
  return true;
}

}  // namespace trainbench::data
