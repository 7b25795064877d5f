#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "agent/data/files/listing.h"
#include "agent/data/files/scratch.h"
#include "agent/data/images/image.h"
#include "agent/data/layouts/spec.h"

namespace trainbench::data {

// Labelled images, as the source has them.
struct LabelledImages {
  std::vector<int64_t> labels;
  // Thread-safe. Throws InputError, which names the file.
  std::function<Image(size_t index)> load;
};

enum class Role : uint8_t { kUnnamed, kTrain, kValidation, kTest };

// Samples of a source that are not used.
struct LeftOut {
  uint64_t count = 0;
  // A phrase with the count, such as "12 unlabelled test images".
  std::string text;
  // If there is a remedy, the source is refused unless --skip-bad is given.
  std::string remedy;
};

// The families of layouts differ in the words of --layout that they obey.
enum class Family : uint8_t { kFixed, kImageFiles, kPixelTables, kArrays };

struct Dataset {
  std::string layout;
  Family family = Family::kFixed;
  // A phrase such as "labelled by the column 'breed'", if the layout leaves that open.
  std::string labelling;
  std::map<Role, LabelledImages> splits;
  // The names are indexed by label. There are none where labels are only numbers.
  std::vector<std::string> class_names;
  std::vector<LeftOut> left_out;
  std::vector<std::string> warnings;
  // The number of image files that it uses or counts as left out.
  uint64_t image_files = 0;
  // Samples that are no images have these in place of splits (sparse_text.h).
  std::map<Role, fs::path> sparse_files;
};

struct Context {
  const LayoutSpec& spec;
  Scratch& scratch;
  Progress& progress;
  // The file that `spec` names as the table, if it lies outside the source.
  fs::path outside_table;
  // The names of the folders that stand for archives.
  std::set<std::string> unpacked;
};

// Reads the labels of a data set that was found, and makes its images ready to load. The Folder
// and the Scratch must outlive the result. Throws InputError.
using Opener = std::function<Dataset(const Context&)>;

// Each looks for one layout in the folder itself, cheaply, and returns null if it is not there.
Opener FindIdx(const Folder& folder);
Opener FindCifar(const Folder& folder);
Opener FindOxfordFlowers(const Folder& folder);
Opener FindSparseText(const Folder& folder);
Opener FindCsv(const Folder& folder);
// Takes tables that are all there is, so that tiny images are read and faults are reported.
Opener FindLoneCsv(const Folder& root);
// Looks in all folders. With `any_name`, an array counts as images by its shape alone.
Opener FindNpy(const Folder& root, bool any_name);

// Labels the images in and below `root` by their folders, by tables or by their names. Every image
// is in a split of the result, or counted as left out. `root` must outlive the result. Throws
// InputError where the labels would be a guess.
Dataset OpenImageFiles(const Folder& root, const Context& context);

// Returns the lower-case words of a name: "t10k-images.idx3" has t10k, images and idx3, and
// "trainX" has train and x.
Words WordsOf(std::string_view name);
bool IsOneOf(std::string_view word, std::initializer_list<std::string_view> words);
bool HasWord(std::string_view name, std::initializer_list<std::string_view> words);
std::string WithoutDigits(std::string name);
Role RoleOf(std::string_view name);
inline Role RoleOfFile(const fs::path& path) { return RoleOf(path.filename().native()); }
inline std::string SuffixOf(const fs::path& path) { return Lowercase(path.extension().native()); }
// Returns true for a name such as "train_masks".
bool SaysAnnotations(std::string_view name);

// Returns the first few names, with commas between.
std::string Abridged(const Words& names);
// A validation or test split may lack labels. For other samples, `remedy` applies.
LeftOut Unlabelled(Role role, uint64_t count, const std::string& where, const std::string& remedy);
LeftOut UnusedValidation(uint64_t count, const std::string& noun = "image");

// Sorts the names and returns their numbers. The order is torchvision's, except that numbers go by
// value, as in an array of labels.
std::map<std::string, int64_t> NumberClasses(Words& names);

// Returns true for "train-images.idx3-ubyte" and "train-images-idx3-ubyte.gz".
bool SameButForGzip(std::string_view name, std::string_view other);
// Returns whether the folder only wraps a file of its own name, as Kaggle's do.
bool WrapsOneFile(const Folder& folder);
// Returns the files of the folder that may be arrays: not images, and not thousands.
std::vector<fs::path> DataFiles(const Folder& folder);

// Returns the file of each role. A plain file wins over its gzipped copy; different files for one
// role throw InputError.
std::map<Role, fs::path> FilesByRole(const std::vector<fs::path>& files);
// Returns the refusal of two files that are not joined unless the user says so.
InputError SameSplitError(const fs::path& one, const fs::path& other);

}  // namespace trainbench::data
