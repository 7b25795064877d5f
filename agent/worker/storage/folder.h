// The folder that the workload `storage` measures. Its files have no names, so the kernel frees
// them however this process ends, and no file of a user's can be opened in their place.
#pragma once

#include <cstdint>
#include <string>

#include "agent/worker/failure.h"
#include "common/base/files.h"

namespace trainbench::worker::storage {

struct FileSystem {
  std::string name;
  bool is_local = false;  // Each node has its own.
  bool in_memory = false;
  // It caches outside the kernel's page cache, where we can neither empty nor see it.
  bool has_own_cache = false;
};

class Folder {
 public:
  // Throws kStorageError.
  explicit Folder(std::string path);

  const std::string& Path() const { return path_; }
  const FileSystem& System() const { return system_; }
  uint64_t FreeBytes() const;

  // Returns an empty file, open for writing and reading. Throws as Problem() says.
  Descriptor NewFile();
  // Describes errno after an action such as "write a file", as kNoSpace or kStorageError.
  Failure Problem(const std::string& action) const;

 private:
  void StartSweeper();

  std::string path_;
  Descriptor folder_;
  FileSystem system_;
  // Only a file system without O_TMPFILE, such as NFS, needs these two.
  std::string passing_name_;
  Descriptor sweeper_input_;
};

}  // namespace trainbench::worker::storage
