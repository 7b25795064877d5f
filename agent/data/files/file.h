#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "common/core/error.h"
#include "common/core/files.h"

namespace trainbench::data {

namespace fs = std::filesystem;

inline constexpr const char* kDamageAdvice = "copy or download it again";

// With the cause that errno gives.
InputError UnreadableError(const fs::path& path);

// A file read and written at given offsets, by any number of threads. Failures throw Error.
class File {
 public:
  // Throws InputError.
  static File Open(const fs::path& path);
  // Keeps what an existing file holds.
  static File Create(const fs::path& path);

  const fs::path& Path() const { return path_; }
  uint64_t Size() const;
  // Exactly `count` bytes.
  std::string Read(uint64_t offset, uint64_t count) const;
  void Write(uint64_t offset, std::string_view bytes) const;
  void Resize(uint64_t size) const;
  void Sync() const;
  // The whole content; only the pages that are touched take memory.
  std::shared_ptr<const char> Map() const;

 private:
  File(Descriptor descriptor, fs::path path)
      : descriptor_(std::move(descriptor)), path_(std::move(path)) {}

  Descriptor descriptor_;
  fs::path path_;
};

// Throws Error unless the disk of `folder` has room for `bytes`.
void RequireSpace(const fs::path& folder, uint64_t bytes, const std::string& purpose);

}  // namespace trainbench::data
