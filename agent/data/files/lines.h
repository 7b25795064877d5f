#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "agent/data/files/inflater.h"

namespace trainbench::data {

inline constexpr std::string_view kUtf8Mark = "\xef\xbb\xbf";

// The lines of a text file, gzipped or not, whether they end in LF, CR or both.
class Lines {
 public:
  // The bytes in `ignored` are dropped wherever they stand.
  Lines(const fs::path& path, size_t most_line_bytes, std::string ignored = "")
      : in_(path), most_line_bytes_(most_line_bytes), ignored_(std::move(ignored)) {}

  // False after the last line. Throws InputError, or Malformed for a line that is too long.
  bool Read(std::string& line);
  // Of the line that was read last, from 1.
  uint64_t Number() const { return number_; }

 private:
  // False at the end of the file.
  bool Fill();

  Inflater in_;
  size_t most_line_bytes_;
  std::string ignored_;
  std::string chunk_;
  size_t position_ = 0;
  bool after_return_ = false;
  uint64_t number_ = 0;
};

}  // namespace trainbench::data
