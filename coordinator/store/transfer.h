#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "common/base/files.h"

// Copies of whole databases, for `export` and `import`.
namespace trainbench::store {

// A new, empty and private file in that folder. Unless it was moved away, it is removed with this
// object, or by a signal that ends the program.
class ScratchFile {
 public:
  explicit ScratchFile(const std::filesystem::path& folder);
  ScratchFile(const ScratchFile&) = delete;
  ~ScratchFile();

  const std::filesystem::path& Path() const { return path_; }
  void Clear();
  void Append(std::string_view bytes);
  // In pieces that fit a message, until `take` returns false.
  void Read(const std::function<bool(std::string_view)>& take) const;
  // Once the content is safe on disk.
  void MoveTo(const std::filesystem::path& file);

 private:
  std::filesystem::path path_;
  int slot_;
  Descriptor file_;
};

// Writes one moment's state of a database, which may be in use, into the empty `copy`, with our
// schema. Throws Error, also for a foreign or newer database.
void Snapshot(const std::filesystem::path& database, const ScratchFile& copy);

// Checks a copy and its label, and migrates it to our schema. Throws InputError.
void PrepareImport(const ScratchFile& copy, const std::string& site);

}  // namespace trainbench::store
