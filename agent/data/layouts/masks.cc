#include <unordered_set>

#include "agent/data/images/decode.h"
#include "agent/data/layouts/class_folders.h"

namespace trainbench::data {
namespace {

constexpr const char* kSeparators = "_-. ";

bool IsMaskWord(const std::string& word) {
  return IsOneOf(Lowercase(WithoutDigits(word)),
                 {"mask", "masks", "seg", "segmentation", "gt", "groundtruth", "label", "labels",
                  "anno", "annotation", "trimap", "depth"});
}

struct Mask {
  // The stem of the image that it would belong to.
  std::string image;
  std::string pattern;
};

// The word begins the name or follows the image's, as in mask_x.png and x_mask_2.png.
std::optional<Mask> AsMask(const std::string& name) {
  const std::string stem = WithoutImageSuffix(name);
  const std::string suffix = name.substr(stem.size());
  size_t end = stem.find_first_of(kSeparators);
  if (end != std::string::npos && IsMaskWord(stem.substr(0, end)))
    return Mask{stem.substr(end + 1), stem.substr(0, end + 1) + "*" + suffix};
  while (end != std::string::npos) {
    const size_t start = end;
    end = stem.find_first_of(kSeparators, start + 1);
    const std::string marker = stem.substr(start, end - start);
    if (IsMaskWord(marker.substr(1)))
      return Mask{stem.substr(0, start), "*" + marker + (end < stem.size() ? "?*" : "") + suffix};
  }
  return std::nullopt;
}

}  // namespace

void RequireNoMasks(const std::vector<ImageFile>& images) {
  const Folder* folder = nullptr;
  std::unordered_set<std::string> stems;
  std::set<std::string> options;
  const ImageFile* example = nullptr;
  size_t count = 0;
  for (const ImageFile& image : images) {
    const std::optional<Mask> mask = AsMask(*image.name);
    if (!mask) continue;
    if (folder != image.folder) {
      folder = image.folder;
      stems.clear();
      for (const std::string& name : folder->files) {
        if (IsImageFile(folder->path, name)) stems.insert(WithoutImageSuffix(name));
      }
    }
    if (!stems.contains(mask->image)) continue;
    if (example == nullptr) example = &image;
    ++count;
    options.insert("ignore=" + mask->pattern);
  }
  if (example == nullptr) return;
  throw InputError(Concat("found ", Counted(count, "image"),
                          " named like the mask of another, such as ", example->Path().string()),
                   "pass --layout '" + Join(options, ",") +
                       "' to leave masks out, or classes if they are samples of their folder's "
                       "class");
}

}  // namespace trainbench::data
