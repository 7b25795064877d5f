#pragma once

#include <optional>
#include <string>
#include <vector>

#include "agent/data/files/file.h"
#include "agent/data/prepared.h"
#include "agent/data/progress.h"

namespace trainbench::data {

// Decoded data on disk, below CACHE/datasets:
//   decoded/FINGERPRINT/  the splits' files, shared by all sources with that content; for
//                         tokens, only lists of the user's files
//   records/KEY.json      what a source, in one state and by one recipe, decodes to
//   downloads/NAME/, scratch/, locks/
// Whole files are renamed into place and the record comes last, so any number of processes on any
// number of nodes may share a cache, and be killed at any time.
class Cache {
 public:
  explicit Cache(const fs::path& folder) : root_(folder / "datasets") {}

  const fs::path& Root() const { return root_; }
  fs::path FolderOf(const Prepared& prepared) const {
    return root_ / "decoded" / prepared.fingerprint;
  }
  fs::path Downloads(const std::string& name) const { return root_ / "downloads" / name; }
  fs::path ScratchParent() const { return root_ / "scratch"; }

  // Creates the folders, which must precede any write. Throws Error.
  void Create() const;

  // Waits for the lock of this key, which lasts until the descriptor closes or the process dies.
  // Some cluster filesystems have no locks, or keep them per node, so a lock may only save work:
  // the result must be right without it.
  Descriptor Lock(const std::string& key, Progress& progress, const std::string& activity) const;

  std::optional<Prepared> Find(const std::string& key) const;
  // Returns the size of the data set's files, or nothing if any is missing or cut off.
  std::optional<uint64_t> StoredBytes(const Prepared& prepared) const;
  // Returns one record for each source and fingerprint whose files are whole.
  std::map<std::string, Prepared> Stored() const;

  // Takes the splits' files from `folder`, which must be on the cache's filesystem.
  void Store(const Prepared& prepared, const fs::path& folder) const;
  void Record(const std::string& key, const Prepared& prepared) const;

  // Removes what was decoded from `source`, or everything if it is empty, and returns the bytes
  // freed. Work in progress stays.
  uint64_t Clean(const std::string& source, bool downloads) const;

 private:
  std::vector<fs::path> Entries(const char* folder) const;

  fs::path root_;
};

}  // namespace trainbench::data
