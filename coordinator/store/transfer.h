#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "common/base/files.h"
#include "common/base/removal_on_signal.h"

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
  // Passes on the content in pieces that fit a message, until `take` returns false.
  void Read(const std::function<bool(std::string_view)>& take) const;
  // Renames the file once its content is safe on disk.
  void MoveTo(const std::filesystem::path& file);

 private:
  std::filesystem::path path_;
  RemovalOnSignal removal_;
  Descriptor file_;
};

// Writes one moment's state of a database, which may be in use, into the empty `copy`, with our
// schema. Throws Error, also for a foreign or newer database.
void Snapshot(const std::filesystem::path& database, const ScratchFile& copy);

// Migrates a copy that another release may have made. Both functions throw InputError.
void MigrateImport(const ScratchFile& copy);
void CheckSiteLabel(const std::string& site);

}  // namespace trainbench::store
