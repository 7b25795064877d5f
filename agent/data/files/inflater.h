#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "agent/data/files/file.h"

struct gzFile_s;  // NOLINT(readability-identifier-naming): zlib's.

namespace trainbench::data {

// Reads a file from front to back, unpacking it if it is gzipped.
class Inflater {
 public:
  explicit Inflater(const fs::path& path);

  bool Gzipped() const;
  // Returns the next chunk, which is empty at the end and valid until the next call. Throws
  // InputError if the file is damaged.
  std::string_view Next();

 private:
  static constexpr size_t kChunkBytes = 1 << 16;

  fs::path path_;
  std::string buffer_;
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> file_;
  int status_ = 0;
};

// Returns up to 64 KiB from the start of the file's unpacked content, or nothing if it cannot be
// read.
std::string Head(const fs::path& path);

// Throws InputError if `unpacked` bytes are more than data of the size `packed` can hold.
void RefuseBomb(const fs::path& path, uint64_t packed, uint64_t unpacked);

}  // namespace trainbench::data
