#include <algorithm>
#include <unordered_map>

#include "agent/data/images/decode.h"
#include "agent/data/layouts/layout.h"
#include "common/core/error.h"
#include "common/core/text.h"

namespace trainbench::data {
namespace {

using Folders = std::vector<const Folder*>;

struct ImageFile {
  const Folder* folder;
  const std::string* name;
};

bool HasImages(const Folder& folder) {
  return std::ranges::any_of(
             folder.files,
             [&](const std::string& name) { return IsImageFile(folder.path, name); }) ||
         std::ranges::any_of(folder.folders, HasImages);
}

Folders FoldersWithImages(const Folder& folder) {
  Folders found;
  for (const Folder& inner : folder.folders) {
    if (HasImages(inner)) found.push_back(&inner);
  }
  return found;
}

// Looks through wrappers, as in seg_train/seg_train/<class>.
Folders ClassesOf(const Folder& split) {
  const Folders classes = FoldersWithImages(split);
  const Folders deeper = classes.size() == 1 ? ClassesOf(*classes[0]) : Folders();
  return deeper.size() > 1 ? deeper : classes;
}

void Collect(const Folder& folder, std::vector<ImageFile>& images) {
  for (const std::string& name : folder.files) {
    if (IsImageFile(folder.path, name)) images.push_back({&folder, &name});
  }
  for (const Folder& inner : folder.folders) Collect(inner, images);
}

Part PartOf(std::vector<ImageFile> images, std::vector<int64_t> labels) {
  return {std::move(labels), [images = std::move(images)](size_t index) {
            return LoadImage(images[index].folder->path / *images[index].name);
          }};
}

// In torchvision's order, except that numbers go by value, as they would in an array of labels.
std::vector<std::string> ClassNames(const Folders& classes) {
  std::vector<std::string> names;
  for (const Folder* folder : classes) names.push_back(folder->Name());
  const auto is_number = [](const std::string& name) {
    return ParseNumber<uint64_t>(name).has_value();
  };
  if (!std::ranges::all_of(names, is_number)) std::ranges::sort(names);
  return names;
}

int64_t LabelOf(const std::string& name, const std::vector<std::string>& names) {
  const auto found = std::ranges::find(names, name);
  return found == names.end() ? -1 : found - names.begin();
}

Part ReadClasses(const Folders& classes, const std::vector<std::string>& names) {
  std::vector<ImageFile> images;
  std::vector<int64_t> labels;
  for (const Folder* folder : classes) {
    const int64_t label = LabelOf(folder->Name(), names);
    if (label < 0) {
      throw InputError(folder->path.string() + " is a class that the training split lacks",
                       "give the class folders of all splits the same names");
    }
    Collect(*folder, images);
    labels.resize(images.size(), label);
  }
  return PartOf(std::move(images), std::move(labels));
}

// Kaggle's ImageNet keeps val/ flat, and its classes in a table beside ILSVRC/Data/CLS-LOC/val.
std::optional<Part> ReadKaggleValidation(const Folder& split,
                                         const std::vector<std::string>& names) {
  const auto table = ReadFile(split.path / "../../../../LOC_val_solution.csv");
  if (!table) return std::nullopt;
  std::unordered_map<std::string, int64_t> label_of_stem;
  for (const std::string& line : Split(*table, '\n')) {
    const std::vector<std::string> cells = Split(line, ',');
    if (cells.size() == 2) label_of_stem[cells[0]] = LabelOf(Split(cells[1], ' ')[0], names);
  }
  std::vector<ImageFile> images;
  Collect(split, images);
  std::vector<int64_t> labels;
  for (const ImageFile& image : images) {
    const auto found = label_of_stem.find(fs::path(*image.name).stem());
    if (found == label_of_stem.end() || found->second < 0) return std::nullopt;
    labels.push_back(found->second);
  }
  return PartOf(std::move(images), std::move(labels));
}

Dataset ReadSplits(const std::map<Role, const Folder*>& splits) {
  Dataset dataset{.layout = "class folders"};
  std::vector<std::string>& names = dataset.class_names;
  for (const auto& [role, split] : splits) {
    const Folders classes = ClassesOf(*split);
    if (names.empty()) names = ClassNames(classes);
    if (std::ranges::any_of(
            classes, [&](const Folder* folder) { return LabelOf(folder->Name(), names) >= 0; })) {
      dataset.parts[role] = ReadClasses(classes, names);
      const auto nested = std::ranges::find_if(
          classes, [](const Folder* folder) { return FoldersWithImages(*folder).size() > 1; });
      if (nested != classes.end() && role == Role::kUnnamed) {
        dataset.warnings.push_back(
            (*nested)->path.string() +
            " counts as one class, though it has several folders of images; if those are the "
            "classes, name it as the data, or call the splits train and test");
      }
    } else if (auto labelled = ReadKaggleValidation(*split, names)) {
      dataset.parts[role] = std::move(*labelled);
    } else if (role == Role::kTrain) {
      throw InputError(split->path.string() + " has images but no class folders",
                       "put each image into a folder named after its class");
    } else {
      dataset.warnings.push_back(
          split->path.string() +
          " is left out, because its images are not in the class folders of the training split");
    }
  }
  return dataset;
}

// Empty if the folders are classes: there are sets with a class "train" or "test_tube".
std::map<Role, const Folder*> SplitsAmong(const Folders& folders) {
  constexpr size_t kMostSplits = 4;
  std::map<Role, const Folder*> splits;
  bool has_classes = false;
  for (const Folder* folder : folders) {
    const Role role = RoleOf(folder->Name());
    const bool exact = WordsOf(folder->Name()).size() == 1;
    if (role == Role::kUnnamed ||
        (!exact && (folders.size() > kMostSplits || splits.contains(role))))
      continue;
    splits[role] = folder;
    has_classes = has_classes || ClassesOf(*folder).size() > 1;
  }
  if (!has_classes && splits.size() < folders.size()) splits.clear();
  return splits;
}

}  // namespace

Opener FindClassFolders(const Folder& folder) {
  const Folders inner = FoldersWithImages(folder);
  if (inner.size() < 2) return nullptr;
  std::map<Role, const Folder*> splits = SplitsAmong(inner);
  if (splits.empty()) splits[Role::kUnnamed] = &folder;
  return [splits](Scratch&, Progress&) { return ReadSplits(splits); };
}

}  // namespace trainbench::data
