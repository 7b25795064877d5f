#include <algorithm>

#include "agent/data/layouts/npy.h"
#include "agent/data/layouts/npy_array.h"
#include "agent/data/layouts/split_column.h"

namespace trainbench::data {
namespace {

bool HasValueForEach(const fs::path& path, int64_t samples) {
  const NpyInfo info = ReadNpyInfo(path);
  const bool plain = info.type.size() > 1 && info.type.find_first_of("biufUS") == 1;
  return plain && (info.shape == std::vector<int64_t>{samples} ||
                   info.shape == std::vector<int64_t>{samples, 1});
}

// Arrays such as train_idx.npy say that there are splits, in a form that is not read.
void RequireNoSplitName(const std::vector<fs::path>& arrays) {
  for (const fs::path& path : arrays) {
    const std::string name = path.stem();
    if (RoleOf(name) == Role::kUnnamed && !HasWord(name, {"split", "partition"})) continue;
    throw InputError(path.string() + " may give the splits, but not by naming one for each image",
                     "save the splits as x_train, y_train, x_test and y_test, or pass --layout "
                     "split=none to cut the data 70/30");
  }
}

}  // namespace

void SplitByArray(const std::vector<fs::path>& arrays, const LayoutSpec& spec, Dataset& dataset) {
  if (!spec.split.empty() && !spec.NamesSplit()) return;
  if (dataset.splits.size() != 1 || !dataset.splits.contains(Role::kUnnamed)) {
    if (!spec.NamesSplit()) return;
    throw InputError("the names of the arrays give the splits already", "leave out split=NAME");
  }
  const LabelledImages whole = dataset.splits.at(Role::kUnnamed);
  Words header;
  std::vector<fs::path> paths;
  std::vector<Words> rows(whole.labels.size());
  for (const fs::path& path : arrays) {
    if (!HasValueForEach(path, std::ssize(rows))) continue;
    const NpyArray array(path);
    header.push_back(path.stem());
    paths.push_back(path);
    for (size_t i = 0; i < rows.size(); ++i)
      rows[i].push_back(array.HoldsText() ? array.Text(i) : Concat(array.Number(i)));
  }
  LayoutSpec own = spec;
  if (own.split.ends_with(".npy")) own.split = fs::path(own.split).stem();
  if (own.NamesSplit() && std::ranges::count(header, own.split) == 0) {
    throw InputError("no array with a value for each image is called " + spec.split,
                     "correct --layout split=NAME");
  }
  std::optional<SplitColumn> column;
  if (!paths.empty()) column = SplitColumn::Find(paths[0].parent_path(), header, rows, own);
  if (!column) return RequireNoSplitName(arrays);

  std::map<Role, std::vector<size_t>> members;
  const std::string name = paths[column->Index()].filename();
  for (size_t i = 0; i < rows.size(); ++i)
    members[column->RoleIn(rows[i], Concat("row ", i, " of ", name))].push_back(i);
  column->RequireNamedValues();
  dataset.splits.clear();
  dataset.labelling += ", split by " + name;
  for (const auto& [role, indices] : members) {
    LabelledImages& split = dataset.splits[role];
    for (const size_t i : indices) split.labels.push_back(whole.labels[i]);
    split.load = [load = whole.load, own_indices = indices](size_t i) {
      return load(own_indices[i]);
    };
  }
}

}  // namespace trainbench::data
