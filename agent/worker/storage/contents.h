// Writes files whose contents can be neither compressed nor deduplicated, and reads them back.
#pragma once

#include <cstdlib>
#include <memory>
#include <random>
#include <vector>

#include "agent/worker/storage/folder.h"

namespace trainbench::worker::storage {

struct File {
  Descriptor descriptor;
  int64_t bytes = 0;
  uint64_t key = 0;  // The contents follow from it.
};

class Contents {
 public:
  explicit Contents(Folder& folder);

  // Returns a new file once fsync has returned. `bytes` is a multiple of 8.
  File Write(int64_t bytes);
  // Drops the file from the page cache, and has later reads pass that cache by.
  void Evict(const File& file) const;
  // Reads all of it. Throws kWrongResult if it is too short, or with `verify` if any byte differs.
  void Read(const File& file, bool verify);

 private:
  using Buffer = std::unique_ptr<uint64_t, decltype(&std::free)>;

  void ReadPart(const File& file, int64_t offset, uint64_t* buffer, bool verify) const;

  Folder& folder_;
  std::mt19937_64 random_;
  std::vector<uint64_t> noise_;
  std::vector<Buffer> buffers_;
};

// Returns how much the kernel has fetched from storage for this process. No read that the page
// cache served counts.
int64_t FetchedBytes();

}  // namespace trainbench::worker::storage
