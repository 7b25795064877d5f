#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "common/base/error.h"
#include "common/base/files.h"

namespace trainbench::data {

namespace fs = std::filesystem;

inline constexpr const char* kDamageAdvice = "copy or download it again";

// The error gives the cause that errno holds.
InputError UnreadableError(const fs::path& path);

// A file read and written at given offsets, by any number of threads. Failures throw Error.
class File {
 public:
  static File Open(const fs::path& path);
  // Keeps what an existing file holds. Only its owner may read a new one, until it is published.
  static File Create(const fs::path& path);

  const fs::path& Path() const { return path_; }
  uint64_t Size() const;
  // Reads exactly `count` bytes.
  std::string Read(uint64_t offset, uint64_t count) const;
  void Write(uint64_t offset, std::string_view bytes) const;
  void Resize(uint64_t size) const;
  void Sync() const;
  // Maps the whole file. Only the pages that are touched take memory.
  std::shared_ptr<const char> Map() const;

 private:
  File(Descriptor descriptor, fs::path path)
      : descriptor_(std::move(descriptor)), path_(std::move(path)) {}

  Descriptor descriptor_;
  fs::path path_;
};

// Creates the folder and those above it that are missing, for their owner alone.
void CreatePrivateFolder(const fs::path& path, std::error_code& error);
void CreatePrivateFolder(const fs::path& path);

// Renames a finished file, and opens it to those whom the umask allows, who may share the cache.
void Publish(const fs::path& from, const fs::path& to);

// Throws Error unless the disk of `folder` has room for `bytes`.
void RequireSpace(const fs::path& folder, uint64_t bytes, const std::string& purpose);

// Returns the lock on `path`, if nobody holds it and the filesystem has locks.
Descriptor TryLock(const fs::path& path, mode_t mode);

}  // namespace trainbench::data
