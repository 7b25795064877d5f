#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "agent/data/files/listing.h"
#include "agent/data/files/scratch.h"
#include "agent/data/images/image.h"

namespace trainbench::data {

// Labelled images, as the source has them.
struct Part {
  std::vector<int64_t> labels;
  // Thread-safe. Throws InputError, which names the file.
  std::function<Image(size_t index)> load;
};

enum class Role : uint8_t { kUnnamed, kTrain, kValidation, kTest };

struct Dataset {
  std::string layout;
  std::map<Role, Part> parts;
  // By label; empty where labels are only numbers.
  std::vector<std::string> class_names;
  std::vector<std::string> warnings;
  // In place of parts, for samples that are no images (sparse_text.h).
  std::map<Role, fs::path> sparse_files;
};

// Reads the labels of a data set that was found, and makes its images ready to load. The Folder
// and the Scratch must outlive the result. Throws InputError.
using Opener = std::function<Dataset(Scratch&, Progress&)>;

// Each looks for one layout in the folder itself, cheaply, and returns null if it is not there.
Opener FindIdx(const Folder& folder);
Opener FindNpy(const Folder& folder);
Opener FindCifar(const Folder& folder);
Opener FindOxfordFlowers(const Folder& folder);
Opener FindClassFolders(const Folder& folder);
Opener FindSparseText(const Folder& folder);
Opener FindCsv(const Folder& folder);

// The lower-case words of a name: "t10k-images.idx3" has t10k, images and idx3.
std::vector<std::string> WordsOf(std::string_view name);
Role RoleOf(std::string_view name);

// The files of the folder that may be arrays or archives: not images, and not thousands.
std::vector<fs::path> DataFiles(const Folder& folder);

// The file of each role. A plain file wins over its gzipped copy; different files for one role
// throw InputError.
std::map<Role, fs::path> FilesByRole(const std::vector<fs::path>& files);

}  // namespace trainbench::data
