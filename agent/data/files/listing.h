#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "agent/data/files/file.h"
#include "agent/data/progress.h"

namespace trainbench::data {

// In a source, whether it is a folder or an archive.
inline constexpr size_t kMostEntries = 20'000'000;

// A folder's visible content, in natural order. Hidden files and what macOS, Windows and Jupyter
// leave behind are not in it.
struct Folder {
  fs::path path;
  std::vector<std::string> files;
  std::vector<Folder> folders;

  std::string Name() const { return path.filename(); }
};

struct Listing {
  Folder root;
  // Changes when any file is added, removed, renamed or written to.
  std::string stamp;
};

// Follows links, but not in circles, and leaves out the folder `excluded`. Throws InputError.
Listing ListFolder(const fs::path& path, const fs::path& excluded, Progress& progress);
// Only these files of the folder.
Listing ListFiles(const fs::path& folder, const std::vector<std::string>& names);

bool IsStray(std::string_view name);

// Compares runs of digits by their value: "img2" comes before "img10".
bool NaturalLess(std::string_view left, std::string_view right);

}  // namespace trainbench::data
