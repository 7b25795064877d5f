#include "agent/data/layouts/recognise.h"

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>

#include "agent/data/files/archive.h"
#include "agent/data/files/inflater.h"
#include "agent/data/images/decode.h"
#include "common/core/error.h"
#include "common/core/text.h"

namespace trainbench::data {
namespace {

// ImageNet comes as a folder of tar files that hold tar files.
constexpr int kMostArchiveLevels = 3;

struct Found {
  fs::path folder;
  Opener open;
};

void Search(const Folder& folder, std::vector<Found>& found) {
  for (const auto find : {FindIdx, FindNpy, FindCifar, FindOxfordFlowers, FindClassFolders,
                          FindSparseText, FindCsv}) {
    if (Opener open = find(folder)) {
      found.push_back({folder.path, std::move(open)});
      return;
    }
  }
  for (const Folder& inner : folder.folders) Search(inner, found);
}

// Without all the suffixes of "train.tar.gz".
std::string StemOf(const fs::path& archive) {
  const fs::path stem = archive.stem();
  return stem.extension() == ".tar" ? stem.stem() : stem;
}

// An archive of one file, such as train.csv.zip, stands for that file, and any other for a folder
// of its name. So train.zip and test.zip become splits, and ImageNet's tar files classes.
void UnpackInto(const fs::path& archive, const fs::path& parent, Scratch& scratch,
                Progress& progress) {
  const fs::path unpacked = scratch.NewPath(archive);
  Unpack(archive, unpacked, progress);
  const std::vector<fs::path> content(fs::directory_iterator(unpacked), {});
  const bool single = content.size() == 1 &&
                      (fs::is_directory(content[0]) || content[0].filename() == StemOf(archive));
  fs::path target = parent / StemOf(archive);
  while (fs::exists(fs::symlink_status(target))) target += "_";
  fs::rename(single ? content[0] : unpacked, target);
}

std::vector<fs::path> ArchivesIn(const Folder& folder) {
  std::vector<fs::path> archives;
  for (const std::string& name : folder.files) {
    const std::string suffix = Lowercase(fs::path(name).extension().native());
    // Office files are zip archives too.
    const bool document = suffix == ".xlsx" || suffix == ".docx" || suffix == ".pptx";
    if (!document && !IsImageFile(folder.path, name) && IsArchive(folder.path / name))
      archives.push_back(folder.path / name);
  }
  return archives;
}

bool HasArchives(const Folder& folder) {
  return !ArchivesIn(folder).empty() || std::ranges::any_of(folder.folders, HasArchives);
}

// Rebuilds `folder` at `copy`, with archives unpacked and links to all else.
void Expand(const Folder& folder, const fs::path& copy, Scratch& scratch, Progress& progress) {
  if (!HasArchives(folder)) return fs::create_directory_symlink(folder.path, copy);
  fs::create_directory(copy);
  const std::vector<fs::path> archives = ArchivesIn(folder);
  for (const Folder& inner : folder.folders) Expand(inner, copy / inner.Name(), scratch, progress);
  for (const std::string& name : folder.files) {
    if (std::ranges::count(archives, folder.path / name) == 0)
      fs::create_symlink(folder.path / name, copy / name);
  }
  for (const fs::path& archive : archives) UnpackInto(archive, copy, scratch, progress);
}

}  // namespace

Listing ListSource(const fs::path& path, const fs::path& excluded, Progress& progress) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (fs::is_directory(status)) return ListFolder(path, excluded, progress);
  if (!fs::is_regular_file(status)) {
    throw InputError(Concat("cannot read ", path.string(), " on ", HostName(), ": ",
                            error ? error.message() : "it is no file or folder"),
                     "check the path, and that this node can see it");
  }
  // A file of IDX images brings its labels.
  std::vector<std::string> names = {path.filename()};
  std::string labels = boost::replace_first_copy(names[0], "images", "labels");
  boost::replace_first(labels, "idx3", "idx1");
  if (labels != names[0] && !IsArchive(path) &&
      fs::is_regular_file(path.parent_path() / labels, error))
    names.push_back(labels);
  return ListFiles(path.parent_path(), names);
}

Dataset OpenDataset(Folder& folder, Scratch& scratch, Progress& progress) {
  const bool one_file = folder.files.size() == 1 && folder.folders.empty();
  const fs::path source = one_file ? folder.path / folder.files[0] : folder.path;
  for (int level = 0;; ++level) {
    std::vector<Found> found;
    Search(folder, found);
    if (found.size() == 1) return found[0].open(scratch, progress);
    if (found.size() > 1) {
      throw InputError(Concat(source.string(), " holds several data sets, such as ",
                              found[0].folder.string(), " and ", found[1].folder.string()),
                       "name one of them");
    }
    if (level == kMostArchiveLevels || !HasArchives(folder)) break;
    const fs::path copy = scratch.NewPath(one_file && level == 0 ? source : folder.path);
    if (one_file && level == 0) {
      Unpack(source, copy, progress);
    } else {
      Expand(folder, copy, scratch, progress);
    }
    folder = ListFolder(copy, "", progress).root;
  }
  // A file that cannot be read at all has a better message.
  if (one_file) Inflater(source).Next();
  throw InputError("found no data set in " + source.string(),
                   "it takes two or more class folders of images, IDX, NumPy, CIFAR or CSV files, "
                   "extreme-classification text, or an archive of those");
}

}  // namespace trainbench::data
