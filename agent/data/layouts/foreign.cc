#include "agent/data/layouts/foreign.h"

#include <algorithm>
#include <array>

#include "agent/data/files/inflater.h"
#include "agent/data/images/decode.h"

namespace trainbench::data {
namespace {

struct Format {
  const char* name;
  // Each suffix has a space before and after it.
  std::string_view suffixes;
  std::string_view magic;
  // It is false for formats in which weights and notes come too.
  bool only_data;
  const char* conversion;
};

constexpr const char* kFromHub =
    "load them with Hugging Face's datasets.load_dataset or load_from_disk, and save each row's "
    "image as SPLIT/LABEL/NUMBER.png";
constexpr const char* kAsArrays =
    "load the arrays in Python, and save them with numpy.savez as x_train, y_train, x_test and "
    "y_test";

constexpr size_t kTfRecord = 2;
constexpr size_t kWebDataset = 3;
constexpr std::array kFormats = {
    Format{"Parquet", " parquet pq ", "PAR1", true, kFromHub},
    Format{"Arrow", " arrow feather ", "ARROW1", true, kFromHub},
    Format{"TFRecord", " tfrecord tfrecords tfrec ", "", true,
           "read them with tf.data.TFRecordDataset or tfds.load, and save each image as "
           "SPLIT/LABEL/NUMBER.png"},
    Format{
        "WebDataset", " cls ", "", false,
        "read the shards with webdataset.WebDataset, and save each image as SPLIT/LABEL/KEY.jpg"},
    Format{"HDF5", " h5 hdf5 hdf ", "\x89HDF", false,
           "read the arrays with h5py, and save them with numpy.savez as x_train, y_train, x_test "
           "and y_test"},
    Format{"LMDB", " mdb lmdb ", "", true,
           "read them with the package lmdb, and save each image as SPLIT/LABEL/NUMBER.png"},
    Format{"RecordIO", " rec ", "\x0a\x23\xd7\xce", true,
           "read them with mxnet.recordio, and save each image as SPLIT/LABEL/NUMBER.png"},
    Format{"MATLAB", " mat ", "MATLAB", false, kAsArrays},
    Format{"PyTorch", " pt pth ", "", false, kAsArrays},
    Format{"pickle", " pkl pickle p ", "", false, kAsArrays},
    Format{"Excel", " xlsx xls ods ", "", false, "save the sheet as CSV"},
    Format{"RAR", " rar ", "Rar!", true, "unpack them, and name the result"}};

const Format* FormatOf(const Folder& folder, const std::string& name, bool by_content) {
  // The last suffix may number a shard, as in train.tfrecord-00000-of-00004.
  const Words words = WordsOf(name.substr(std::min(name.size(), name.find('.'))));
  const bool sharded = name.find("-of-") != std::string::npos || name.ends_with(".gz");
  for (const Format& format : kFormats) {
    for (size_t i = sharded || words.empty() ? 0 : words.size() - 1; i < words.size(); ++i) {
      if (format.suffixes.find(" " + words[i] + " ") != std::string_view::npos) return &format;
    }
  }
  if (!by_content) return nullptr;
  const std::string head = Head(folder.path / name);
  for (const Format& format : kFormats) {
    if (!format.magic.empty() && head.starts_with(format.magic)) return &format;
  }
  // TensorFlow's shards of ImageNet have no suffix, and the format has no magic.
  return name.find("-of-") != std::string::npos && words.empty() ? &kFormats[kTfRecord] : nullptr;
}

std::map<const Format*, std::vector<fs::path>> ForeignFiles(const Folder& root, bool by_content) {
  constexpr size_t kMostToOpen = 200;
  std::map<const Format*, std::vector<fs::path>> files;
  size_t seen = 0;
  ForEachFile(root, [&](const Folder& folder, const std::string& name) {
    if (HasImageSuffix(name)) return;
    if (const Format* format = FormatOf(folder, name, by_content && ++seen <= kMostToOpen))
      files[format].push_back(folder.path / name);
  });
  return files;
}

std::string Describe(const Format& format, const std::vector<fs::path>& files) {
  return Concat(Counted(files.size(), "file"), " in the ", format.name,
                " format, which trainbench does not read, such as ", files[0].string());
}

// WebDataset also keeps labels in a JSON file for each image.
std::vector<fs::path> JsonSidecars(const Folder& root) {
  std::vector<fs::path> files;
  size_t images = 0;
  ForEachFile(root, [&](const Folder& folder, const std::string& name) {
    if (!HasImageSuffix(name)) return;
    ++images;
    const std::string twin = WithoutImageSuffix(name) + ".json";
    if (std::ranges::binary_search(folder.files, twin, NaturalLess))
      files.push_back(folder.path / twin);
  });
  return files.size() == images ? files : std::vector<fs::path>();
}

}  // namespace

std::optional<InputError> ForeignFormatError(const Folder& root) {
  auto files = ForeignFiles(root, true);
  if (auto sidecars = JsonSidecars(root); files.empty() && !sidecars.empty())
    files[&kFormats[kWebDataset]] = std::move(sidecars);
  if (files.empty()) return std::nullopt;
  const auto& [format, paths] = *files.begin();
  return InputError("found " + Describe(*format, paths), format->conversion);
}

std::vector<LeftOut> ForeignSamples(const Folder& root) {
  std::vector<LeftOut> left_out;
  for (auto& [format, files] : ForeignFiles(root, false)) {
    const bool only_data = format->only_data;
    std::erase_if(files, [&](const fs::path& file) {
      const std::string stem = file.stem();
      // torchvision keeps a second copy of MNIST in a folder of this name.
      const bool copy = file.parent_path().filename() == "processed";
      const bool notes = HasWord(stem, {"metadata", "model", "weights", "history", "log", "list"});
      return copy || notes || (!only_data && RoleOf(stem) == Role::kUnnamed);
    });
    if (!files.empty())
      left_out.push_back({files.size(), Describe(*format, files), format->conversion});
  }
  return left_out;
}

std::optional<LeftOut> OtherSamples(const Folder& root, const std::vector<ImageFile>& images) {
  std::set<const Folder*> classes;
  for (const ImageFile& image : images) classes.insert(image.class_folder);
  classes.erase(nullptr);
  std::set<fs::path> splits;
  for (const Folder* folder : classes) splits.insert(folder->path.parent_path());
  std::set<fs::path> others;
  ForEachFile(root, [&](const Folder& folder, const std::string& name) {
    if (IsOneOf(SuffixOf(name), {".npy", ".nii", ".mp4", ".avi", ".mov", ".mkv", ".webm"}) &&
        splits.contains(folder.path.parent_path())) {
      others.insert(folder.path / name);
    }
  });
  if (others.empty()) return std::nullopt;
  std::set<fs::path> stems;
  for (const ImageFile& image : images) stems.insert(image.Path().replace_extension());
  std::erase_if(others, [&](fs::path path) { return stems.contains(path.replace_extension()); });
  if (others.empty()) return std::nullopt;
  return LeftOut{others.size(),
                 Concat(Counted(others.size(), "array or video file"),
                        " among the classes, such as ", others.begin()->string()),
                 "convert them to PNG or JPEG"};
}

}  // namespace trainbench::data
