#include <algorithm>

#include "agent/data/files/bytes.h"
#include "agent/data/layouts/pixel_tables.h"
#include "agent/data/layouts/placeholders.h"

namespace trainbench::data {
namespace {

// Most files are no tables at all, and fail to parse.
bool Passes(bool (*test)(const fs::path&), const fs::path& path) {
  try {
    return test(path);
  } catch (const std::runtime_error&) {
    return false;
  }
}

bool HasCsvName(const fs::path& file) { return HasWord(file.filename().native(), {"csv", "tsv"}); }

Dataset Open(std::vector<fs::path> tables, const Context& context) {
  const LayoutSpec& spec = context.spec;
  Dataset dataset{.layout = "CSV", .family = Family::kPixelTables};
  PixelRows samples(context);
  std::map<Role, fs::path> first;
  // A plain file comes before its gzipped copy.
  std::ranges::stable_partition(tables,
                                [](const fs::path& file) { return file.extension() != ".gz"; });
  for (auto file = tables.begin(); file != tables.end(); ++file) {
    const std::string name = file->filename();
    const auto is_copy = [&](const fs::path& other) {
      return SameButForGzip(name, other.filename().native());
    };
    if (std::any_of(tables.begin(), file, is_copy)) continue;
    const Role role = name == spec.test || file->stem() == spec.test ? Role::kTest : RoleOf(name);
    if (!first.emplace(role, *file).second && !spec.parts) throw SameSplitError(first[role], *file);
    const auto read = Passes(IsPackedTable, *file) ? ReadPackedTable : ReadWideTable;
    const TableSummary summary =
        Parsing(*file, [&] { return read(*file, role, spec, samples); }, kPixelTableAdvice);
    if (!summary.label.empty()) {
      if (dataset.labelling.empty()) dataset.labelling = "labelled by the column " + summary.label;
    } else if (role == Role::kTrain || tables.size() == 1) {
      throw InputError(file->string() + " has no column of labels", kPixelTableAdvice);
    } else {
      dataset.left_out.push_back(
          Unlabelled(role, summary.rows, " in " + file->string(), "add a column of labels"));
    }
  }
  if (!spec.test.empty() && !first.contains(Role::kTest))
    throw InputError("no table of pixels is called " + spec.test, "correct --layout test=NAME");
  dataset.splits = std::move(samples).Splits();
  LeaveOutPlaceholders(dataset, spec);
  return dataset;
}

}  // namespace

Opener FindCsv(const Folder& folder) {
  std::vector<fs::path> tables;
  std::vector<fs::path> suspects;
  for (const fs::path& file : DataFiles(folder)) {
    if (Passes(IsPackedTable, file) || Passes(IsWideTable, file)) {
      tables.push_back(file);
    } else if (HasCsvName(file)) {
      suspects.push_back(file);
    }
  }
  if (tables.empty()) return nullptr;
  // A broken table must be reported where its split would be missed, or where it is a numbered
  // part.
  const std::vector<fs::path> sound = tables;
  for (const fs::path& file : suspects) {
    const auto series_of = [](const fs::path& path) { return WithoutDigits(path.filename()); };
    if ((RoleOfFile(file) != Role::kUnnamed &&
         std::ranges::count(sound, RoleOfFile(file), RoleOfFile) == 0) ||
        std::ranges::count(sound, series_of(file), series_of) > 0) {
      tables.push_back(file);
    }
  }
  return [tables](const Context& context) { return Open(tables, context); };
}

Opener FindLoneCsv(const Folder& root) {
  if (root.files.empty() && root.folders.size() == 1) return FindLoneCsv(root.folders[0]);
  if (!root.folders.empty()) return nullptr;
  std::vector<fs::path> tables;
  bool trains = root.files.size() == 1;
  for (const std::string& name : root.files) {
    if (!HasCsvName(name)) {
      if (!HasWord(name, {"txt", "md", "readme", "license"})) return nullptr;
    } else if (root.files.size() == 1 || !HasWord(name, {"submission"})) {
      tables.push_back(root.path / name);
      trains = trains || RoleOf(name) == Role::kTrain;
    }
  }
  if (tables.empty() || !trains) return nullptr;
  return [tables](const Context& context) { return Open(tables, context); };
}

}  // namespace trainbench::data
