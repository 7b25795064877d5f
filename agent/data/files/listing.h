#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "agent/data/files/file.h"
#include "agent/data/progress.h"

namespace trainbench::data {

// The most files that a folder or an archive may hold.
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
  // The stamp changes when any file is added, removed, renamed or written to.
  std::string stamp;
};

// Follows links, but not in circles, and leaves out the folder `excluded`. Throws InputError.
Listing ListFolder(const fs::path& path, const fs::path& excluded, Progress& progress);
// Lists only the named files of the folder.
Listing ListFiles(const fs::path& folder, const std::vector<std::string>& names);

// Calls `visit(holder, name)` for every file in and below the folder.
template <typename Visit>
void ForEachFile(const Folder& folder, const Visit& visit) {
  for (const std::string& name : folder.files) visit(folder, name);
  for (const Folder& inner : folder.folders) ForEachFile(inner, visit);
}

// Returns whether the last names of the path fit a shell's pattern, such as "val/*.txt".
bool PathEndsLike(const fs::path& path, const std::string& pattern);
// Removes the files and folders whose paths end like `pattern`, and returns the number of files.
size_t Prune(Folder& folder, const std::string& pattern);

bool IsStray(std::string_view name);

// Compares runs of digits by their value: "img2" comes before "img10".
bool NaturalLess(std::string_view left, std::string_view right);

}  // namespace trainbench::data
