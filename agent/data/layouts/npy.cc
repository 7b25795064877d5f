// Tells which NumPy arrays of a source are images and labels, and which belong together.

#include "agent/data/layouts/npy.h"

#include <algorithm>

#include "agent/data/layouts/npy_array.h"
#include "agent/data/layouts/placeholders.h"
#include "agent/data/layouts/raw_images.h"

namespace trainbench::data {
namespace {

enum class Kind : uint8_t { kOther, kImages, kLabels };

struct ArrayFile {
  fs::path path;
  // The role that its name gives, or else the name of its folder.
  Role role = Role::kUnnamed;
  Kind kind = Kind::kOther;
  std::vector<int64_t> shape;

  std::string Stem() const { return path.stem(); }
  int64_t Rows() const { return shape.empty() ? 0 : shape[0]; }
  // "arr_0" is what numpy.savez calls an array without a name.
  bool Nameless() const { return WithoutDigits(Stem()) == "arr_"; }
};

// Puts a space into "xtrain" and "testy".
std::string Spaced(const std::string& stem) {
  Words words = WordsOf(stem);
  for (std::string& word : words) {
    const size_t last = word.size() - 1;
    if (RoleOf(word) != Role::kUnnamed) continue;
    if (RoleOf(word.substr(1)) != Role::kUnnamed && IsOneOf(word.substr(0, 1), {"x", "y"})) {
      word.insert(1, " ");
    } else if (RoleOf(word.substr(0, last)) != Role::kUnnamed &&
               IsOneOf(word.substr(last), {"x", "y"})) {
      word.insert(last, " ");
    }
  }
  return Join(words, " ");
}

void AddArrays(const Folder& folder, Role role, std::vector<ArrayFile>& arrays) {
  for (const std::string& file : folder.files) {
    if (!Lowercase(file).ends_with(".npy")) continue;
    const std::string name = Spaced(fs::path(file).stem());
    if (HasWord(name, {"mean", "std", "names", "weights"})) continue;
    ArrayFile array{.path = folder.path / file, .role = RoleOf(name)};
    if (array.role == Role::kUnnamed) array.role = role;
    if (HasWord(name, {"y", "labels", "label", "targets", "target"})) {
      array.kind = Kind::kLabels;
    } else if (HasWord(name, {"x", "images", "image", "imgs", "inputs", "data"})) {
      array.kind = Kind::kImages;
    }
    arrays.push_back(array);
  }
  for (const Folder& inner : folder.folders) {
    const Role own = RoleOf(inner.Name());
    AddArrays(inner, own == Role::kUnnamed ? role : own, arrays);
  }
}

bool IsNamedImages(const ArrayFile& array) { return array.kind == Kind::kImages; }

void ReadShapes(std::vector<ArrayFile>& arrays) {
  const bool named = std::ranges::any_of(arrays, IsNamedImages);
  for (ArrayFile& array : arrays) {
    array.shape = ReadNpyInfo(array.path).shape;
    constexpr int64_t kLeastSide = 8;
    const bool flat = !named && array.shape.size() == 2 && SquareSide(array.shape[1]) >= kLeastSide;
    if (array.kind == Kind::kOther && (array.shape.size() > 2 || flat)) array.kind = Kind::kImages;
  }
}

std::string DigitsOf(std::string name) {
  std::erase_if(name, [](char letter) { return letter < '0' || letter > '9'; });
  return name;
}

// Returns null if the images have no labels.
const ArrayFile* LabelsOf(const ArrayFile& images, const std::vector<ArrayFile>& arrays,
                          const LayoutSpec& spec) {
  std::vector<const ArrayFile*> best;
  std::tuple<bool, bool, bool, bool> best_fit;
  for (const ArrayFile& array : arrays) {
    if (array.kind == Kind::kImages || array.role != images.role) continue;
    const bool as_many = array.Rows() == images.Rows();
    const bool likely =
        array.kind == Kind::kLabels ||
        (as_many && (array.Nameless() || HasWord(array.Stem(), {"class", "classes"})));
    if (spec.label.empty() ? !likely : array.Stem().find(spec.label) == std::string::npos) continue;
    const std::tuple fit(array.path.parent_path() == images.path.parent_path(),
                         array.kind == Kind::kLabels,
                         DigitsOf(array.Stem()) == DigitsOf(images.Stem()), as_many);
    if (fit > best_fit) best.clear();
    if (fit >= best_fit) best.push_back(&array);
    best_fit = std::max(fit, best_fit);
  }
  if (best.size() > 1) {
    throw InputError(Concat(best[0]->path.string(), " and ", best[1]->path.string(),
                            " could both be the labels of ", images.path.string()),
                     "pass --layout label=NAME with a part of the right one's name, or name the "
                     "arrays x_train, y_train, x_test and y_test");
  }
  return best.empty() ? nullptr : best[0];
}

Dataset Open(std::vector<ArrayFile> arrays, const LayoutSpec& spec) {
  constexpr const char* kRemedy =
      "save the labels beside the images, in arrays such as y_train for x_train, name their "
      "array with --layout label=NAME, or pass --layout classes if each array holds one class";
  ReadShapes(arrays);
  std::map<Role, std::vector<ArrayPair>> splits;
  std::vector<LeftOut> left_out;
  std::set<const ArrayFile*> paired;
  bool told_test = false;
  for (const ArrayFile& images : arrays) {
    if (images.kind != Kind::kImages) continue;
    const bool test = images.Stem() == spec.test || images.path.filename() == spec.test ||
                      images.path.parent_path().filename() == fs::path(spec.test).stem();
    const Role role = test ? Role::kTest : images.role;
    told_test = told_test || test;
    if (spec.classes) {
      splits[role].push_back({images.path});
      continue;
    }
    const ArrayFile* labels = LabelsOf(images, arrays, spec);
    if (labels == nullptr) {
      left_out.push_back(Unlabelled(role, images.Rows(), " in " + images.path.string(), kRemedy));
      continue;
    }
    std::vector<ArrayPair>& pairs = splits[role];
    if (!pairs.empty() && !spec.parts) throw SameSplitError(pairs[0].images, images.path);
    if (!paired.insert(labels).second) {
      throw InputError(
          labels->path.string() + " could label several arrays, such as " + images.path.string(),
          "give each its own labels, or leave one out with --layout ignore=NAME");
    }
    pairs.push_back({images.path, labels->path});
  }
  if (!spec.test.empty() && !told_test)
    throw InputError("no array of images is called " + spec.test, "correct --layout test=NAME");
  for (const ArrayFile& array : arrays) {
    const auto same_split = [&](const ArrayFile& other) {
      return other.kind == Kind::kImages && other.role == array.role;
    };
    if (array.kind == Kind::kLabels && array.role != Role::kUnnamed &&
        std::ranges::none_of(arrays, same_split)) {
      throw InputError(array.path.string() + " has no file of images beside it",
                       "put the images and labels of each split into one folder");
    }
  }
  if (splits.empty()) {
    // This has the better message for an array of pickled objects.
    const NpyArray first(left_out.empty() ? arrays[0].path
                                          : std::ranges::find_if(arrays, IsNamedImages)->path);
    throw InputError(
        Concat("found ", Counted(arrays.size(), "NumPy array"), ", such as ", first.Path().string(),
               " with the shape ", Join(first.Info().shape, "x"), ", but no images with labels"),
        kRemedy);
  }
  // A validation split that is not used need not be sound.
  if (splits.contains(Role::kTest) && splits.contains(Role::kValidation)) {
    uint64_t count = 0;
    for (const ArrayPair& pair : splits[Role::kValidation])
      count += std::ranges::find(arrays, pair.images, &ArrayFile::path)->Rows();
    left_out.push_back(UnusedValidation(count));
    splits.erase(Role::kValidation);
  }
  Dataset dataset = ReadArrays(splits, spec);
  dataset.left_out = std::move(left_out);
  std::vector<fs::path> others;
  for (const ArrayFile& array : arrays) {
    if (array.kind == Kind::kOther && !paired.contains(&array)) others.push_back(array.path);
  }
  SplitByArray(others, spec, dataset);
  if (!spec.classes) LeaveOutPlaceholders(dataset, spec);
  return dataset;
}

}  // namespace

Opener FindNpy(const Folder& root, bool any_name) {
  std::vector<ArrayFile> arrays;
  AddArrays(root, Role::kUnnamed, arrays);
  if (any_name ? arrays.empty() : std::ranges::none_of(arrays, IsNamedImages)) return nullptr;
  return [arrays](const Context& context) { return Open(arrays, context.spec); };
}

}  // namespace trainbench::data
