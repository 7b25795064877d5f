#include "agent/data/layouts/class_folders.h"

#include <algorithm>
#include <cctype>
#include <unordered_map>

#include "agent/data/images/decode.h"
#include "agent/data/layouts/folder_names.h"
#include "common/base/ranges.h"

namespace trainbench::data {
namespace {

using Folders = std::vector<const Folder*>;
using Splits = std::map<Role, Folders>;

constexpr const char* kOtherLabels =
    "pass --layout table=FILE for a table of labels, prefix or suffix if the class begins or ends "
    "each file's name, ";
constexpr const char* kAfterAll = "or classes if they are the classes after all";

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

Words NamesOf(const Folders& folders) { return Mapped(folders, &Folder::Name); }

// Returns no splits if the folders are classes, as some sets have a class "train" or "test_tube".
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
    if (!told && !own_classes && !IsOnlySplitName(folder->Name()) && folders.size() > kMostSplits)
      continue;
    splits[role].push_back(folder);
    ++count;
    has_classes = has_classes || own_classes;
  }
  const Words names = NamesOf(folders);
  const bool plain = count == folders.size() || AreAllSplits(names) ||
                     std::ranges::count_if(names, IsOnlySplitName) > 1;
  return told || has_classes || (plain && !spec.classes) ? splits : Splits();
}

// Shards of one set share no names of files, and do not put their own names before them.
bool FilesShowClasses(const Folders& folders) {
  std::unordered_map<std::string_view, const Folder*> holders;
  bool named = true;
  for (const Folder* folder : folders) {
    const std::string own = folder->Name();
    for (const ImageFile& image : ImagesIn(*folder)) {
      const std::string& name = *image.name;
      if (holders.emplace(name, folder).first->second != folder) return true;
      named = named && name.starts_with(own) &&
              std::isalnum(static_cast<unsigned char>(name[own.size()])) == 0;
    }
  }
  return named;
}

std::string Ignoring(const Words& names) { return "ignore=" + Join(names, ",ignore="); }

// Returns an error that reads "FOLDER has 20 images in a, b, WHAT".
InputError Doubt(const Folders& folders, const std::string& what, const std::string& advice) {
  size_t count = 0;
  for (const Folder* folder : folders) count += ImagesIn(*folder).size();
  return {Concat(folders[0]->path.parent_path().string(), " has ", Counted(count, "image"), " in ",
                 Abridged(NamesOf(folders)), ", ", what),
          advice};
}

// An archive that is no copy of the folder of its name would be a second class.
std::optional<InputError> DoubtAboutArchives(const Folders& classes, const Context& context) {
  const Words names = NamesOf(classes);
  for (const Folder* folder : classes) {
    const std::string name = folder->Name();
    if (!context.unpacked.contains(name) || !HasWord(name, {"zip", "tar", "tgz", "z"})) continue;
    fs::path stem = fs::path(name).stem();
    if (stem.extension() == ".tar") stem = stem.stem();
    if (stem == name || std::ranges::count(names, stem.native()) == 0) continue;
    return InputError(Concat(folder->path.string(), " is no copy of ", stem.string(),
                             " beside it, and both could be that class"),
                      Concat("join the two in one folder, or leave such archives out with --layout "
                             "'ignore=*",
                             name.substr(stem.native().size()), "'"));
  }
  return std::nullopt;
}

// Returns whether each class holds its own splits, as in cat/train and cat/test.
bool HoldSplits(const Folders& classes) {
  return std::ranges::all_of(classes, [](const Folder* folder) {
    return !HasOwnImages(*folder) &&
           std::ranges::all_of(NamesOf(FoldersWithImages(*folder)), IsOnlySplitName);
  });
}

std::optional<InputError> DoubtAboutNesting(const Folders& classes, const Context& context) {
  const char* advice =
      "pass --layout classes if the outer folders are the classes, parts if the inner ones are, or "
      "test=NAME if one outer folder is the test split";
  std::map<std::string, Folders> holders;
  for (const Folder* folder : classes) {
    const Folders inner = ClassesOf(*folder);
    if (inner.size() > 1) {
      const Words annotations = AnnotationsAmong(NamesOf(inner));
      if (!annotations.empty() && annotations.size() < inner.size()) {
        const bool shards = LookLikeShards(NamesOf(classes), context.unpacked);
        return Doubt(inner, "and those in " + Abridged(annotations) + " look like annotations",
                     shards ? "leave them out with --layout " + Ignoring(annotations)
                            : Concat("pass --layout classes,", Ignoring(annotations), " if ",
                                     Abridged(NamesOf(classes)), " are the classes"));
      }
      return InputError(
          Concat(folder->path.string(), " could be one class, or hold the classes ",
                 Abridged(NamesOf(inner)), " (", Counted(ImagesIn(*folder).size(), "image"), ")"),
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

// `confirmed` says that another split has folders of the same names.
std::optional<InputError> DoubtAbout(const Folders& classes, bool confirmed,
                                     const Context& context) {
  if (auto twins = DoubtAboutArchives(classes, context)) {
    if (context.spec.classes) throw InputError(*twins);
    return twins;
  }
  if (context.spec.classes || classes.size() < 2) return std::nullopt;
  if (auto doubt = HoldSplits(classes) ? std::nullopt : DoubtAboutNesting(classes, context))
    return doubt;
  const Words names = NamesOf(classes);
  const auto doubt = [&](const std::string& what) {
    return Doubt(classes, "which " + what,
                 Concat(kOtherLabels, "ignore=NAME to leave a folder out, ", kAfterAll));
  };
  if (LookLikeShards(names, context.unpacked))
    return doubt("look like shards or parts, not like classes");
  if (AreCountedArchives(names, context.unpacked) && !confirmed && !FilesShowClasses(classes))
    return doubt("are archives that could be shards or parts as well as classes");
  if (!AnnotationsAmong(names).empty() || std::ranges::any_of(names, IsPlainImagesName))
    return doubt("look like images and their annotations, not like classes");
  if (const auto name = std::ranges::find_if(names, IsUnlabelledName); name != names.end()) {
    return Doubt(
        classes, "and those in " + *name + " seem to have no class",
        "pass --layout ignore=" + *name + " to leave them out, or classes if it is a class");
  }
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
    std::set<Words> class_lists;
    for (const auto& [role, folders] : splits) {
      if (!class_lists.insert(NamesOf(ClassesOf(*folders[0]))).second) confirmed_ = true;
    }
    for (const auto& [role, folders] : splits) AddSplit(role, folders);
    if (splits.empty()) AddSplit(Role::kUnnamed, {top});
    DoubtSplitsAsClasses(inner, splits);
    if (const auto spare = splits.find(Role::kValidation); spare != splits.end())
      result_.spare_folders = NamesOf(spare->second);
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
  void DoubtSplitsAsClasses(const Folders& folders, const Splits& splits) {
    const Words names = NamesOf(folders);
    if (result_.doubt || context_.spec.classes || !context_.spec.test.empty()) return;
    const bool flat = result_.classes.empty() && AreAllSplits(names) &&
                      !std::ranges::all_of(names, IsOnlySplitName);
    if (splits.empty() ? !IncludeSplit(names) || HoldSplits(folders) : !flat) return;
    result_.doubt = Doubt(
        folders, "which look like splits or include one, and so may not be classes",
        Concat(kOtherLabels,
               "test=NAME to name the test split, ignore=NAME to leave a folder out, ", kAfterAll));
  }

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
    if (folders.size() > 1 && !parts && !result_.doubt && distinct.size() > 1) {
      const auto masks = std::find_if(folders.begin() + 1, folders.end(), [](const Folder* folder) {
        return SaysAnnotations(folder->Name());
      });
      result_.doubt =
          SameSplitError(folders[0]->path, (masks == folders.end() ? folders[1] : *masks)->path);
    }
    const bool first = std::exchange(first_split_, false);
    if (first && distinct.size() > 1) {
      result_.classes = distinct;
      if (!result_.doubt) result_.doubt = DoubtAbout(classes, confirmed_, context_);
      if (role == Role::kUnnamed && HoldSplits(classes)) AddSplitsWithin(classes);
    } else if (folders.size() > 1 && classes.empty() && role == Role::kTrain) {
      result_.doubt = DoubtAbout(folders, false, context_);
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
  // Whether two splits have folders of the same names.
  bool confirmed_ = false;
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
