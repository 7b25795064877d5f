#include <matio.h>

#include <algorithm>
#include <iomanip>

#include "agent/data/files/bytes.h"
#include "agent/data/images/decode.h"
#include "agent/data/layouts/layout.h"
#include "agent/data/layouts/npy_array.h"

namespace trainbench::data {
namespace {

constexpr const char* kLabelFile = "imagelabels.mat";
constexpr const char* kSplitFile = "setid.mat";
constexpr size_t kMostValues = 1'000'000;

// Returns the type as NumPy names it.
std::string TypeOf(const matvar_t& variable) {
  if (variable.isComplex != 0 || variable.class_type < MAT_C_DOUBLE ||
      variable.class_type > MAT_C_UINT64)
    return "";
  // From MAT_C_INT8 on, signed and unsigned classes take turns.
  const char kind = variable.class_type <= MAT_C_SINGLE           ? 'f'
                    : (variable.class_type - MAT_C_INT8) % 2 == 0 ? 'i'
                                                                  : 'u';
  return Concat('<', kind, Mat_SizeOfClass(variable.class_type));
}

std::vector<int64_t> ReadVector(const fs::path& path, const char* name) {
  return Parsing(path, [&] {
    Mat_LogInitFunc("", [](int, const char*) {});
    const std::unique_ptr<mat_t, int (*)(mat_t*)> file(Mat_Open(path.c_str(), MAT_ACC_RDONLY),
                                                       Mat_Close);
    const std::unique_ptr<matvar_t, void (*)(matvar_t*)> variable(
        file ? Mat_VarReadInfo(file.get(), name) : nullptr, Mat_VarFree);
    const bool vector = variable && variable->rank == 2 && variable->dims != nullptr &&
                        std::min(variable->dims[0], variable->dims[1]) == 1 &&
                        std::max(variable->dims[0], variable->dims[1]) <= kMostValues;
    if (!vector || TypeOf(*variable).empty() ||
        Mat_VarReadDataAll(file.get(), variable.get()) != 0 || variable->data == nullptr) {
      throw Malformed(Concat("is not a MAT file with the vector '", name, "'"));
    }
    return WholeNumbers({static_cast<const char*>(variable->data), variable->nbytes},
                        TypeOf(*variable));
  });
}

const Folder* FindPhotographs(const Folder& folder) {
  const auto is_photograph = [](const std::string& name) {
    return name.starts_with("image_0") && name.ends_with(".jpg");
  };
  if (std::ranges::any_of(folder.files, is_photograph)) return &folder;
  for (const Folder& inner : folder.folders) {
    if (const Folder* found = FindPhotographs(inner)) return found;
  }
  return nullptr;
}

// Ids and labels start at 1.
LabelledImages ReadSplit(const fs::path& folder, const fs::path& photographs, const char* id_list) {
  const std::vector<int64_t> labels = ReadVector(folder / kLabelFile, "labels");
  const std::vector<int64_t> ids = ReadVector(folder / kSplitFile, id_list);
  LabelledImages split;
  for (const int64_t id : ids) {
    if (id < 1 || id > std::ssize(labels) || labels[id - 1] < 1) {
      throw InputError(
          Concat((folder / kSplitFile).string(), " names image ", id, ", which has no label"),
          "copy or download both MAT files again");
    }
    split.labels.push_back(labels[id - 1] - 1);
  }
  split.load = [=](size_t index) {
    return LoadImage(photographs /
                     Concat("image_", std::setfill('0'), std::setw(5), ids[index], ".jpg"));
  };
  return split;
}

}  // namespace

Opener FindOxfordFlowers(const Folder& folder) {
  if (std::ranges::count(folder.files, kLabelFile) == 0) return nullptr;
  const Folder* photographs = FindPhotographs(folder);
  if (photographs == nullptr) return nullptr;
  return [&folder, photographs](const Context&) {
    // The official training split has only ten images a class, so the study swaps the two.
    Dataset dataset{.layout = "Oxford flowers"};
    dataset.splits[Role::kTrain] = ReadSplit(folder.path, photographs->path, "tstid");
    dataset.splits[Role::kTest] = ReadSplit(folder.path, photographs->path, "trnid");
    dataset.image_files = std::ranges::count_if(photographs->files, HasImageSuffix);
    const size_t valid = ReadVector(folder.path / kSplitFile, "valid").size();
    dataset.left_out.push_back(UnusedValidation(valid));
    size_t listed = valid;
    for (const auto& [role, split] : dataset.splits) listed += split.labels.size();
    if (const size_t count = dataset.image_files - std::min(dataset.image_files, listed);
        count > 0) {
      dataset.left_out.push_back(
          {count, Counted(count, "image") + " in no split of " + kSplitFile, "remove them"});
    }
    return dataset;
  };
}

}  // namespace trainbench::data
