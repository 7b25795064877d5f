// Samples that are windows of the user's own token files, which may be larger than the memory.
#pragma once

#include <functional>
#include <span>

#include "agent/worker/input/array.h"
#include "agent/worker/spec.h"

namespace trainbench::worker {

// Maps the files of one split, which count as one. Window i is the length + 1 tokens from number
// i * length on. Any number of threads may read.
class TokenWindows {
 public:
  // `window_of` gives each sample's window. Throws kBadData unless the files hold them all.
  TokenWindows(const SplitFiles& files, const model::Data& data,
               std::function<int64_t(int64_t)> window_of);

  // Writes each sample's inputs and labels, one sample after the other. Throws kBadData for a token
  // beyond the vocabulary, which only a file that changed since it was checked can hold.
  void Gather(std::span<const int64_t> rows, int64_t* inputs, int64_t* labels) const;

 private:
  struct Part {
    std::string path;
    Array file;
    int64_t header_bytes = 0;
    int64_t end = 0;  // It counts the tokens up to the end of this part.
  };

  void Read(int64_t first, std::span<int64_t> out) const;

  std::vector<Part> parts_;
  int64_t token_bytes_;
  int64_t length_;
  int64_t vocabulary_;
  int64_t first_token_;
  std::function<int64_t(int64_t)> window_of_;
};

}  // namespace trainbench::worker
