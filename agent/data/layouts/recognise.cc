#include "agent/data/layouts/recognise.h"

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>
#include <span>

#include "agent/data/files/archive.h"
#include "agent/data/files/inflater.h"
#include "agent/data/layouts/archives.h"
#include "agent/data/layouts/foreign.h"

namespace trainbench::data {
namespace {

// ImageNet comes as a folder of tar files that hold tar files.
constexpr int kMostArchiveLevels = 3;

// Up to this many pictures beside arrays only illustrate them, and are no samples.
constexpr size_t kMostIllustrations = 5;

struct Found {
  Opener (*layout)(const Folder&);
  fs::path folder;
  Opener open;
};

void Search(const Folder& folder, std::vector<Found>& found) {
  for (const auto find : {FindIdx, FindCifar, FindOxfordFlowers, FindSparseText, FindCsv}) {
    if (Opener open = find(folder)) found.push_back({find, folder.path, std::move(open)});
  }
  for (const Folder& inner : folder.folders) {
    if (!WrapsOneFile(inner)) Search(inner, found);
  }
}

// Returns the data sets that keep many samples in a file.
std::vector<Found> FindArrays(const Folder& root, bool has_images) {
  std::vector<Found> found;
  Search(root, found);
  if (Opener open = FindNpy(root, found.empty() && !has_images))
    found.push_back({nullptr, root.path, std::move(open)});
  return found;
}

// The sums do not depend on the order of the labelled images.
std::map<Role, size_t> Checksums(const Dataset& dataset) {
  std::map<Role, size_t> sums;
  for (const auto& [role, split] : dataset.splits) {
    for (size_t i = 0; i < split.labels.size(); ++i)
      sums[role] += std::hash<std::string>()(split.load(i).bytes + std::to_string(split.labels[i]));
  }
  return sums;
}

Dataset OpenArrays(const std::vector<Found>& found, const std::vector<ImageFile>& images,
                   const fs::path& source, const Context& context) {
  const auto several = [&](const std::string& one, const std::string& other) {
    return InputError(
        Concat(source.string(), " holds several data sets, such as ", one, " and ", other),
        "name one of them, or leave the others out with --layout ignore=NAME");
  };
  for (const Found& one : found) {
    for (const Found& other : found) {
      if (&one < &other && one.layout == other.layout) throw several(one.folder, other.folder);
    }
  }
  Dataset dataset = found[0].open(context);
  const std::string own = "the " + dataset.layout + " files in " + found[0].folder.string();
  // Kaggle has sets that come in two formats at once.
  for (const Found& other : std::span(found).subspan(1)) {
    const Dataset twin = other.open(context);
    if (Checksums(twin) != Checksums(dataset))
      throw several(own, "the " + twin.layout + " files in " + other.folder.string());
  }
  const size_t pictures = images.size() - std::min(images.size(), dataset.image_files);
  if (pictures > kMostIllustrations)
    throw several(own, Counted(pictures, "image file") + " like " + images.back().Path().string());
  if (pictures > 0)
    dataset.left_out.push_back({pictures, Counted(pictures, "picture") + " beside the data"});
  return dataset;
}

InputError NothingFoundError(const Folder& root, const fs::path& source) {
  if (auto foreign = ForeignFormatError(root)) return *foreign;
  Words names;
  size_t empty = 0;
  ForEachFile(root, [&](const Folder& folder, const std::string& name) {
    // A file that cannot be read at all has a better message.
    if (names.empty()) Inflater(folder.path / name).Next();
    std::error_code broken;
    empty += fs::file_size(folder.path / name, broken) == 0 ? 1 : 0;
    names.push_back(name);
  });
  if (names.empty() || (names.size() == 1 && empty == 1))
    return {source.string() + " is empty", kDamageAdvice};
  return {Concat("found no data set in ", source.string(), ", which holds ", Abridged(names),
                 empty == 0 ? "" : " (" + Counted(empty, "empty file") + ")"),
          "it takes images in class folders or with a table of labels, IDX, NumPy or CIFAR files, "
          "tables of pixels, extreme-classification text, or an archive of those"};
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

fs::path OutsideTable(const fs::path& path, const LayoutSpec& spec) {
  std::error_code error;
  const fs::path folder = fs::is_directory(path, error) ? path : path.parent_path();
  // Kaggle's ImageNet labels ILSVRC/Data/CLS-LOC/val in a table beside ILSVRC.
  fs::path table = folder / spec.table;
  for (fs::path above = folder;
       spec.table.empty() && IsOneOf(above.filename().native(), {"CLS-LOC", "Data", "ILSVRC"});) {
    above = above.parent_path();
    table = above / "LOC_val_solution.csv";
  }
  table = table.lexically_normal();
  const bool inside = table.native().starts_with(path.native() + "/");
  return !inside && fs::is_regular_file(table, error) ? table : fs::path();
}

Dataset OpenDataset(Folder& folder, Context context) {
  const bool one_file = folder.files.size() == 1 && folder.folders.empty();
  const fs::path source = one_file ? folder.path / folder.files[0] : folder.path;
  std::map<std::string, size_t> ignored;
  for (const std::string& pattern : context.spec.ignored) ignored[pattern] = 0;
  std::vector<LeftOut> left_out;
  std::vector<ImageFile> images;
  std::vector<Found> arrays;
  for (int level = 0;; ++level) {
    for (auto& [pattern, count] : ignored) count = std::max(count, Prune(folder, pattern));
    images = ImagesIn(folder);
    arrays = FindArrays(folder, images.size() > kMostIllustrations);
    std::set<fs::path> archives = ArchivesIn(folder);
    if (!images.empty() || !arrays.empty()) left_out = DropUnpacked(folder, archives);
    if (archives.empty()) break;
    if (level == kMostArchiveLevels) {
      throw InputError(
          Concat(archives.begin()->string(), " is nested in ", level, " other archives"),
          "unpack the outer ones yourself");
    }
    const fs::path copy = context.scratch.NewPath(one_file && level == 0 ? source : folder.path);
    if (one_file && level == 0) {
      Unpack(source, copy, context.progress);
    } else {
      Expand(folder, archives, copy, context);
    }
    folder = ListFolder(copy, "", context.progress).root;
  }
  for (const auto& [pattern, count] : ignored) {
    if (count == 0) {
      throw InputError(source.string() + " has no file or folder called " + pattern,
                       "correct --layout ignore=NAME");
    }
    left_out.push_back({count, Counted(count, "file") + " by ignore=" + pattern});
  }
  if (arrays.empty() && images.empty()) {
    const Opener lone = FindLoneCsv(folder);
    if (!lone) throw NoDataSet(NothingFoundError(folder, source).what(), "");
    arrays.push_back({.open = lone});
  }
  Dataset dataset = arrays.empty() ? OpenImageFiles(folder, context)
                                   : OpenArrays(arrays, images, source, context);
  std::ranges::move(left_out, std::back_inserter(dataset.left_out));
  std::ranges::move(ForeignSamples(folder), std::back_inserter(dataset.left_out));
  return dataset;
}

}  // namespace trainbench::data
