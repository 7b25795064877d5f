#include "agent/data/layouts/layout.h"

#include <algorithm>
#include <cctype>

#include "agent/data/files/bytes.h"
#include "agent/data/images/decode.h"
#include "common/core/text.h"

namespace trainbench::data {
namespace {

// Equal for "train-images.idx3-ubyte" and "train-images-idx3-ubyte.gz".
std::vector<std::string> Identity(const fs::path& file) {
  std::vector<std::string> words = WordsOf(file.filename().native());
  std::erase(words, "gz");
  return words;
}

Image Interleaved(const Image& planes) {
  Image image = Image::Blank(planes.shape);
  const int64_t channels = image.shape.channels;
  const int64_t pixels = image.shape.height * image.shape.width;
  for (int64_t c = 0; c < channels; ++c) {
    for (int64_t i = 0; i < pixels; ++i)
      image.bytes[i * channels + c] = planes.bytes[c * pixels + i];
  }
  return image;
}

}  // namespace

std::vector<std::string> WordsOf(std::string_view name) {
  std::string text = Lowercase(name);
  std::ranges::replace_if(
      text, [](unsigned char letter) { return std::isalnum(letter) == 0; }, ' ');
  std::vector<std::string> words = Split(text, ' ');
  std::erase(words, "");
  return words;
}

Role RoleOf(std::string_view name) {
  for (std::string word : WordsOf(name)) {
    // As in val2017, trainset and testdata.
    if (word != "t10k") word.erase(word.find_last_not_of("0123456789") + 1);
    if (word.ends_with("set") || word.ends_with("data"))
      word.erase(word.size() - (word.back() == 't' ? 3 : 4));
    if (word == "train" || word == "training") return Role::kTrain;
    if (word == "test" || word == "testing" || word == "t10k") return Role::kTest;
    if (word == "val" || word == "valid" || word == "validation") return Role::kValidation;
  }
  return Role::kUnnamed;
}

std::vector<fs::path> DataFiles(const Folder& folder) {
  constexpr size_t kMostFiles = 2000;
  std::vector<fs::path> files;
  for (const std::string& name : folder.files) {
    if (files.size() == kMostFiles) return {};
    if (!IsImageFile(folder.path, name)) files.push_back(folder.path / name);
  }
  // Kaggle wraps each file in a folder of its name.
  for (const Folder& inner : folder.folders) {
    if (inner.files.size() == 1 && Identity(inner.files[0]) == Identity(inner.path)) {
      files.push_back(inner.path / inner.files[0]);
    }
  }
  return files;
}

std::map<Role, fs::path> FilesByRole(const std::vector<fs::path>& files) {
  std::map<Role, fs::path> chosen;
  for (const fs::path& file : files) {
    fs::path& holder = chosen.emplace(RoleOf(file.filename().native()), file).first->second;
    if (Identity(holder) != Identity(file)) {
      throw InputError(holder.string() + " and " + file.string() + " could be the same split",
                       "keep one data set in a folder, with 'train' and 'test' in its file names");
    }
    if (holder.extension() == ".gz") holder = file;
  }
  return chosen;
}

Part RecordPart(const std::vector<Records>& files, std::vector<int64_t> labels) {
  auto opened = std::make_shared<std::vector<File>>();
  uint64_t count = 0;
  for (const Records& records : files) {
    const uint64_t size = opened->emplace_back(File::Open(records.path)).Size();
    Parsing(records.path, [&] {
      CheckShape(records.shape);
      const uint64_t first_end = records.offset + records.shape.Bytes();
      const uint64_t held = size < first_end ? 0 : (size - first_end) / records.stride + 1;
      if (held < records.count)
        throw Malformed(Concat("is cut off after ", held, " of ", records.count, " images"));
    });
    count += records.count;
  }
  if (count != labels.size()) {
    throw InputError(
        Concat(files[0].path.string(), " has ", count, " images for ", labels.size(), " labels"),
        "check that the images and labels belong together");
  }
  return {std::move(labels), [files, opened](size_t index) {
            size_t file = 0;
            while (index >= files[file].count) index -= files[file++].count;
            const Records& records = files[file];
            Image image{records.shape, (*opened)[file].Read(records.offset + index * records.stride,
                                                            records.shape.Bytes())};
            if (records.planar) image = Interleaved(image);
            return image;
          }};
}

Dataset PairFiles(const std::string& layout, const std::vector<fs::path>& images,
                  const std::vector<fs::path>& labels,
                  const std::function<Records(const fs::path&)>& read_images,
                  const std::function<std::vector<int64_t>(const fs::path&)>& read_labels) {
  const std::map<Role, fs::path> image_files = FilesByRole(images);
  const std::map<Role, fs::path> label_files = FilesByRole(labels);
  const auto require_partners = [](const auto& files, const auto& partners, const char* kind) {
    for (const auto& [role, file] : files) {
      if (partners.contains(role)) continue;
      throw InputError(Concat(file.string(), " has no file of ", kind, " beside it"),
                       "put the images and labels of each split into one folder");
    }
  };
  require_partners(image_files, label_files, "labels");
  require_partners(label_files, image_files, "images");
  Dataset dataset{.layout = layout};
  for (const auto& [role, file] : image_files) {
    const fs::path& label_file = label_files.at(role);
    dataset.parts[role] = RecordPart({Parsing(file, [&] { return read_images(file); })},
                                     Parsing(label_file, [&] { return read_labels(label_file); }));
  }
  return dataset;
}

}  // namespace trainbench::data
