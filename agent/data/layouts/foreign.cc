#include "agent/data/layouts/foreign.h"

#include <algorithm>
#include <array>

#include "agent/data/files/inflater.h"
#include "agent/data/images/decode.h"

namespace trainbench::data {
namespace {

struct Format {
  const char* name;
  // With a space before and after each.
  std::string_view suffixes;
  std::string_view magic;
  // Weights and notes come in some formats too.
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
    const std::string twin = name.substr(0, name.rfind('.')) + ".json";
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

}  // namespace trainbench::data
