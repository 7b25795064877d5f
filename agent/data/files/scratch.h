#pragma once

#include <string>
#include <utility>
#include <vector>

#include "agent/data/files/file.h"
#include "common/base/removal_on_signal.h"

namespace trainbench::data {

// A private folder for unfinished files. It is removed with the object, or when a signal ends the
// program. A program has one at a time, and creates files in it only on its main thread.
class Scratch {
 public:
  explicit Scratch(const fs::path& parent);
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  // Removes what killed processes left in `parent`.
  static void Sweep(const fs::path& parent);

  const fs::path& Folder() const { return folder_; }
  // Returns a path that does not exist yet, for something made from `origin`.
  fs::path NewPath(const fs::path& origin);
  // Returns `path` itself, or an unpacked copy if it is gzipped.
  fs::path Gunzipped(const fs::path& path);

  // Replaces our paths in `message` with their origins, which the user knows.
  std::string WithOriginalPaths(std::string message) const;

 private:
  fs::path folder_;
  RemovalOnSignal removal_;
  Descriptor lock_;
  std::vector<std::pair<std::string, std::string>> origins_;
};

}  // namespace trainbench::data
