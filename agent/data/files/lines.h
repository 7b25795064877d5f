#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "agent/data/files/inflater.h"

namespace trainbench::data {

// The lines of a text file as UTF-8, whether they end in LF, CR or both. The file is in UTF-8 or
// UTF-16, and may be gzipped. Failures throw InputError or Malformed.
class Lines {
 public:
  Lines(const fs::path& path, size_t most_line_bytes);

  // Returns false after the last line.
  bool Read(std::string& line);
  // Returns the number of the line that was read last, from 1.
  uint64_t Number() const { return number_; }

 private:
  // Returns false at the end of the file.
  bool Fill();
  void Decode(std::string_view bytes);

  Inflater in_;
  size_t most_line_bytes_;
  // It is null for UTF-8, which needs no conversion.
  std::unique_ptr<void, int (*)(void*)> converter_;
  // The start of a character that the next chunk completes.
  std::string undecoded_;
  std::string chunk_;
  size_t position_ = 0;
  bool after_return_ = false;
  uint64_t number_ = 0;
};

}  // namespace trainbench::data
