#include <algorithm>
#include <span>

#include "agent/data/decoding.h"
#include "agent/data/layouts/sparse_text.h"
#include "common/base/digest.h"
#include "common/base/npy.h"
#include "common/base/random.h"

namespace trainbench::data {
namespace {

class Writer {
 public:
  Writer(const Recipe& recipe, const fs::path& folder, Prepared& prepared)
      : recipe_(recipe), folder_(folder), prepared_(prepared) {
    digest_.Add(Concat("sparse ", prepared.features, " ", prepared.labels));
  }

  // Returns how many of these rows the recipe keeps.
  int64_t AddSplit(const std::string& split, const SparseRows& all, std::span<const int64_t> rows) {
    SparseRows kept;
    if (recipe_.limit == 0 || recipe_.limit >= rows.size()) {
      for (const int64_t row : rows) kept.Append(all, row);
    } else {
      const auto order =
          Random(recipe_.seed, Stream::kSubset, split == "test").Permutation(rows.size());
      for (size_t i = 0; i < recipe_.limit; ++i) kept.Append(all, rows[order[i]]);
    }
    if (kept.Count() == 0) return 0;
    Add(InputsFile(split), "<i8", kept.features);
    Add(LabelsFile(split), "<i8", kept.labels);
    Add(SparseFile(split, "values"), "<f4", kept.values);
    Add(SparseFile(split, "input_offsets"), "<i8", kept.feature_offsets);
    Add(SparseFile(split, "label_offsets"), "<i8", kept.label_offsets);
    return kept.Count();
  }

  std::string Fingerprint() { return digest_.Hex(); }

 private:
  template <typename Value>
  void Add(const std::string& name, const char* type, const std::vector<Value>& values) {
    const std::string header = NpyHeader(type, {std::ssize(values)});
    const std::string_view bytes(reinterpret_cast<const char*>(values.data()),
                                 values.size() * sizeof(Value));
    digest_.Add(header).Add(bytes);
    prepared_.sparse_file_bytes[name] = header.size() + bytes.size();
    if (folder_.empty()) return;
    RequireSpace(folder_, header.size() + bytes.size(), "the decoded data");
    const File file = File::Create(folder_ / name);
    file.Write(0, header);
    file.Write(header.size(), bytes);
    file.Sync();
  }

  const Recipe& recipe_;
  const fs::path& folder_;
  Prepared& prepared_;
  Sha256 digest_;
};

}  // namespace

Prepared DecodeSparse(Dataset& dataset, const Recipe& recipe, const fs::path& folder,
                      Progress& progress) {
  const auto has = [&](Role role) { return dataset.sparse_files.contains(role); };
  std::vector<fs::path> files;
  for (const Role role : RolesInUse(has)) files.push_back(dataset.sparse_files.at(role));
  if (recipe.shape) {
    throw InputError(files[0].string() + " holds sparse samples, not images",
                     "use it with the workload xmc");
  }
  for (const auto& [role, file] : dataset.sparse_files) {
    if (std::ranges::count(files, file) > 0) continue;
    const uint64_t count = DeclaredRows(file);
    dataset.left_out.push_back(role == Role::kValidation ? UnusedValidation(count, "row")
                                                         : OutsideSplits(count));
  }
  Prepared prepared{.warnings =
                        RefuseOrWarn(dataset.left_out, files[0].parent_path(), recipe.skip_bad)};
  int64_t labelled = 0;
  std::optional<Writer> writer;
  for (const fs::path& file : files) {
    const SparseRows rows = ReadSparseText(file, progress);
    if (rows.Count() == 0)
      throw InputError(file.string() + " has no row with a label", "check the file");
    labelled += rows.Count();
    if (rows.unlabelled > 0) {
      const uint64_t count = rows.unlabelled;
      dataset.left_out.push_back(
          {count, Counted(count, "row") + " without a label in " + file.filename().string()});
      prepared.warnings.push_back("left out " + Counted(count, "row") + " without a label in " +
                                  file.string());
    }
    const std::vector<int64_t> shuffled = Random(0, Stream::kSplit).Permutation(rows.Count());
    const std::span<const int64_t> order = shuffled;
    if (writer) {
      if (rows.feature_count != prepared.features || rows.label_count != prepared.labels) {
        throw InputError(Concat(file.string(), " has ", rows.feature_count, " features and ",
                                rows.label_count, " labels, but ", files[0].string(), " has ",
                                prepared.features, " and ", prepared.labels),
                         "keep one data set in a folder");
      }
      prepared.test = writer->AddSplit("test", rows, order);
      continue;
    }
    prepared.features = rows.feature_count;
    prepared.labels = rows.label_count;
    writer.emplace(recipe, folder, prepared);
    const size_t train = files.size() == 1 ? TrainingShare(order.size()) : order.size();
    prepared.train = writer->AddSplit("train", rows, order.first(train));
    prepared.test = writer->AddSplit("test", rows, order.subspan(train));
  }
  if (files.size() == 1) prepared.warnings.push_back(OneSplitWarning(files[0].string()));
  if (const int64_t beyond = labelled - prepared.train - prepared.test; beyond > 0)
    dataset.left_out.push_back(BeyondLimit(beyond));
  prepared.fingerprint = writer->Fingerprint();
  return prepared;
}

}  // namespace trainbench::data
