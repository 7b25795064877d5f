#pragma once

#include <string>
#include <vector>

#include "agent/data/files/file.h"
#include "agent/data/progress.h"

namespace trainbench::data {

// Returns whether the content is that of a zip, npz, 7z or (compressed) tar file.
bool IsArchive(const fs::path& path);

struct ArchiveEntry {
  fs::path path;
  uint64_t size = 0;
};

// Returns the files of an archive, without hidden ones. Throws InputError.
std::vector<ArchiveEntry> ListArchive(const fs::path& path);
// Returns up to 64 KiB from the start of one of the files.
std::string ReadArchiveEntry(const fs::path& path, const ArchiveEntry& wanted);

// Unpacks into the new folder `destination`, and writes nowhere else: an entry that points outside
// is refused, and so is a symbolic link in the place of an image. Other links and devices are left
// out. Throws InputError.
void Unpack(const fs::path& path, const fs::path& destination, Progress& progress);

}  // namespace trainbench::data
