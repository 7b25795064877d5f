#include "agent/data/layouts/class_folders.h"

#include <algorithm>
#include <unordered_map>

#include "agent/data/images/decode.h"

namespace trainbench::data {
namespace {

using Folders = std::vector<const Folder*>;
using Splits = std::map<Role, Folders>;

bool HasOwnImages(const Folder& folder) {
  return std::ranges::any_of(
      folder.files, [&](const std::string& name) { return IsImageFile(folder.path, name); });
}

bool HasImages(const Folder& folder) {
  return HasOwnImages(folder) || std::ranges::any_of(folder.folders, HasImages);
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

Words NamesOf(const Folders& folders) {
  Words names;
  for (const Folder* folder : folders) names.push_back(folder->Name());
  return names;
}

// True for "train" and "val_images_2", but not for "test_tube".
bool IsOnlySplitName(const Folder* folder) {
  const Words words = WordsOf(folder->Name());
  return RoleOf(folder->Name()) != Role::kUnnamed &&
         std::ranges::all_of(words, [](const std::string& word) {
           return RoleOf(word) != Role::kUnnamed ||
                  IsOneOf(WithoutDigits(word), {"", "images", "imgs", "img", "data", "set"});
         });
}

// Empty if the folders are classes: there are sets with a class "train" or "test_tube".
Splits SplitsAmong(const Folders& folders, const LayoutSpec& spec) {
  constexpr size_t kMostSplits = 4;
  const auto is_named_test = [&](const Folder* folder) { return folder->Name() == spec.test; };
  const bool told = std::ranges::any_of(folders, is_named_test);
  Splits splits;
  size_t count = 0;
  bool has_classes = false;
  for (const Folder* folder : folders) {
    Role role = RoleOf(folder->Name());
    if (told && role != Role::kValidation)
      role = role == Role::kTest ? Role::kValidation : Role::kTrain;
    if (is_named_test(folder)) role = Role::kTest;
    if (role == Role::kUnnamed) continue;
    const bool own_classes = ClassesOf(*folder).size() > 1;
    if (!told && !own_classes && !IsOnlySplitName(folder) && folders.size() > kMostSplits) continue;
    splits[role].push_back(folder);
    ++count;
    has_classes = has_classes || own_classes;
  }
  const bool plain = count == folders.size() || std::ranges::count_if(folders, IsOnlySplitName) > 1;
  return told || has_classes || (plain && !spec.classes) ? splits : Splits();
}

bool LookLikeShards(const Words& names, const Context& context) {
  std::map<std::string, Words> series;
  for (const std::string& name : names)
    series[Join(WordsOf(WithoutDigits(name)), " ")].push_back(name);
  const auto says_part = [](const std::string& name) {
    return HasWord(name, {"part", "shard", "batch", "chunk", "fold", "split", "subset", "vol",
                          "volume", "disk", "disc"});
  };
  if (2 * std::ranges::count_if(names, says_part) > std::ssize(names)) return true;
  return std::ranges::any_of(series, [&](const auto& entry) {
    const auto& [stem, members] = entry;
    if (members.size() < 2) return false;
    if (says_part(stem) || HasWord(stem, {"images", "image", "imgs", "img", "photos", "pictures",
                                          "data", "dataset", "set", "archive", "folder", "dir"})) {
      return true;
    }
    // Numbered archives are shards, except for those of WordNet's ids and of class numbers.
    const bool class_numbers = stem.empty() && (members[0].size() == 1 || members[0][0] != '0');
    return context.unpacked.contains(members[0]) && !class_numbers &&
           !IsOneOf(stem, {"n", "class"});
  });
}

bool IsAnnotationName(const std::string& name) {
  const Words words = WordsOf(WithoutDigits(name));
  return IsOneOf(Join(words, ""),
                 {"images", "image", "imgs", "img", "jpegimages", "masks", "labels", "thumbnails",
                  "unlabeled", "unlabelled", "unsorted"}) ||
         HasWord(name, {"annotation", "annotations", "segmentation", "segmentations", "trimaps",
                        "gt", "groundtruth"});
}

// As in leaf_images and leaf_masks, but not in mask_images and no_mask_images.
bool PairImagesWithMasks(const Words& names) {
  const auto is_mask = [](const std::string& name) {
    return HasWord(name, {"mask", "masks", "label", "labels", "depth"});
  };
  return std::ranges::any_of(names, is_mask) &&
         std::ranges::any_of(names, [&](const std::string& name) {
           return !is_mask(name) && HasWord(name, {"image", "images", "img", "imgs", "rgb"});
         });
}

// As in cat/train, cat/test, dog/train and dog/test.
bool HoldSplits(const Folders& classes) {
  return std::ranges::all_of(classes, [](const Folder* folder) {
    return !HasOwnImages(*folder) &&
           std::ranges::all_of(FoldersWithImages(*folder), IsOnlySplitName);
  });
}

std::optional<InputError> DoubtAboutNesting(const Folders& classes) {
  const char* advice =
      "pass --layout classes if the outer folders are the classes, parts if the inner ones are, or "
      "test=NAME if one outer folder is the test split";
  std::map<std::string, Folders> holders;
  for (const Folder* folder : classes) {
    const Folders inner = ClassesOf(*folder);
    if (inner.size() > 1) {
      return InputError(
          Concat(folder->path.string(), " could be one class, or hold the classes ",
                 Some(NamesOf(inner)), " (", Counted(ImagesIn(*folder).size(), "image"), ")"),
          advice);
    }
    if (!inner.empty() && !HasOwnImages(*folder)) holders[inner[0]->Name()].push_back(folder);
  }
  for (const auto& [name, outer] : holders) {
    if (holders.size() > 1 && outer.size() > 1) {
      return InputError(Concat(outer[0]->path.string(), " and ", outer[1]->path.string(),
                               " could be two classes, or parts of the class ", name),
                        advice);
    }
  }
  return std::nullopt;
}

std::optional<InputError> DoubtAbout(const Folders& classes, const Context& context) {
  if (context.spec.classes || classes.size() < 2) return std::nullopt;
  if (auto doubt = HoldSplits(classes) ? std::nullopt : DoubtAboutNesting(classes)) return doubt;
  const Words names = NamesOf(classes);
  const auto doubt = [&](const char* what) {
    size_t count = 0;
    for (const Folder* folder : classes) count += ImagesIn(*folder).size();
    return InputError(
        Concat(classes[0]->path.parent_path().string(), " has ", Counted(count, "image"), " in ",
               Some(names), ", which ", what),
        "pass --layout table=FILE for a table of labels, prefix or suffix if the class begins or "
        "ends each file's name, ignore=NAME to leave a folder out, or classes if they are the "
        "classes after all");
  };
  if (LookLikeShards(names, context)) return doubt("look like shards or parts, not like classes");
  if (std::ranges::any_of(names, IsAnnotationName) || PairImagesWithMasks(names))
    return doubt("look like images and their annotations, not like classes");
  const auto packed = std::ranges::count_if(
      names, [&](const std::string& name) { return context.unpacked.contains(name); });
  if (packed > 0 && packed < std::ssize(names))
    return doubt("are partly archives, and so may not all be classes");
  return std::nullopt;
}

class Arranger {
 public:
  explicit Arranger(const Context& context) : context_(context) {}

  Arrangement Run(const Folder& root) && {
    const Folder* top = &root;
    Folders inner;
    while ((inner = FoldersWithImages(*top)).size() == 1) top = inner[0];
    const Splits splits = SplitsAmong(inner, context_.spec);
    if (!context_.spec.test.empty() &&
        std::ranges::count(NamesOf(inner), context_.spec.test) == 0) {
      throw InputError(top->path.string() + " has no folder of images called " + context_.spec.test,
                       "correct --layout test=NAME");
    }
    for (const auto& [role, folders] : splits) AddSplit(role, folders);
    if (splits.empty()) AddSplit(Role::kUnnamed, {top});
    for (const Folder* folder : inner) {
      // Kaggle's sets call their unlabelled test split so.
      if (!splits.empty() && HasWord(folder->Name(), {"pred", "predict", "prediction"}) &&
          ClassesOf(*folder).size() < 2) {
        if (roles_.emplace(folder, Role::kTest).second) predicted_.insert(folder);
      }
    }
    Collect(root, {});
    return std::move(result_);
  }

 private:
  void AddSplit(Role role, const Folders& folders) {
    const bool parts = context_.spec.parts;
    Folders classes;
    for (const Folder* split : folders) {
      roles_[split] = role;
      for (const Folder* folder : ClassesOf(*split)) {
        // Where a split has several folders, those are its parts.
        const Folders within = parts && folders.size() == 1 ? ClassesOf(*folder) : Folders();
        const bool known = result_.classes.contains(folder->Name());
        if (within.empty() || known) classes.push_back(folder);
        if (!known) classes.insert(classes.end(), within.begin(), within.end());
      }
    }
    const Words names = NamesOf(classes);
    const std::set<std::string> distinct(names.begin(), names.end());
    if (folders.size() > 1 && !parts && !result_.doubt && distinct.size() > 1)
      result_.doubt = SameSplitError(folders[0]->path, folders[1]->path);
    const bool first = std::exchange(first_split_, false);
    if (first && distinct.size() > 1) {
      result_.classes = distinct;
      if (!result_.doubt) result_.doubt = DoubtAbout(classes, context_);
      if (role == Role::kUnnamed && HoldSplits(classes)) AddSplitsWithin(classes);
    } else if (folders.size() > 1 && classes.empty() && role == Role::kTrain) {
      result_.doubt = DoubtAbout(folders, context_);
    }
    // One unknown folder, such as val/images, is a wrapper.
    if (distinct.size() == 1 && !result_.classes.contains(names[0])) return;
    class_folders_.insert(classes.begin(), classes.end());
  }

  void AddSplitsWithin(const Folders& classes) {
    for (const Folder* folder : classes) {
      for (const Folder& split : folder->folders) roles_[&split] = RoleOf(split.Name());
    }
  }

  // `place` has what the folders above say about an image.
  void Collect(const Folder& folder, ImageFile place) {
    place.folder = &folder;
    if (const auto own = roles_.find(&folder); own != roles_.end()) place.role = own->second;
    if (class_folders_.contains(&folder)) place.class_folder = &folder;
    if (predicted_.contains(&folder)) place.for_prediction = true;
    for (const std::string& name : folder.files) {
      place.name = &name;
      if (IsImageFile(folder.path, name)) result_.images.push_back(place);
    }
    for (const Folder& inner : folder.folders) Collect(inner, place);
  }

  const Context& context_;
  std::unordered_map<const Folder*, Role> roles_;
  std::set<const Folder*> class_folders_;
  std::set<const Folder*> predicted_;
  bool first_split_ = true;
  Arrangement result_;
};

}  // namespace

std::vector<ImageFile> ImagesIn(const Folder& folder) {
  std::vector<ImageFile> images;
  ForEachFile(folder, [&](const Folder& holder, const std::string& name) {
    if (IsImageFile(holder.path, name)) images.push_back({&holder, &name});
  });
  return images;
}

Arrangement Arrange(const Folder& root, const Context& context) {
  return Arranger(context).Run(root);
}

}  // namespace trainbench::data
