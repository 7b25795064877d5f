#include "agent/data/layouts/label_tables.h"

#include <algorithm>

#include "agent/data/layouts/columns.h"
#include "agent/data/layouts/label_columns.h"
#include "common/base/ranges.h"

namespace trainbench::data {
namespace {

constexpr const char* kAdvice =
    "correct it, or say which table and columns are meant with --layout "
    "table=FILE,file=COLUMN,label=COLUMN";
constexpr const char* kOneSplit = "list each image in only one split";

bool HasTableSuffix(const std::string& name) {
  fs::path path = Lowercase(name);
  if (path.extension() == ".gz") path = path.stem();
  return IsOneOf(path.extension().native(), {".csv", ".tsv", ".tab", ".txt", ".jsonl"});
}

void AddTables(const Folder& folder, std::vector<fs::path>& tables) {
  // A folder with more holds annotations, one file for each image.
  constexpr ptrdiff_t kMostTables = 100;
  if (std::ranges::count_if(folder.files, HasTableSuffix) <= kMostTables) {
    for (const std::string& name : folder.files) {
      if (HasTableSuffix(name)) tables.push_back(folder.path / name);
    }
  }
  for (const Folder& inner : folder.folders) AddTables(inner, tables);
}

std::vector<fs::path> TablesToRead(const Folder& root, const Context& context) {
  const std::string& wanted = context.spec.table;
  std::vector<fs::path> tables;
  if (!context.outside_table.empty()) tables.push_back(context.outside_table);
  if (wanted.empty()) {
    AddTables(root, tables);
  } else if (tables.empty()) {
    ForEachFile(root, [&](const Folder& folder, const std::string& name) {
      if (PathEndsLike(folder.path / name, wanted)) tables.push_back(folder.path / name);
    });
    if (tables.empty()) {
      throw InputError(root.path.string() + " has no table " + wanted,
                       "give --layout table=FILE its name, or its path from that folder");
    }
  }
  return tables;
}

class Reader {
 public:
  Reader(const Arrangement& arrangement, const LayoutSpec& spec)
      : arrangement_(arrangement), spec_(spec), index_(arrangement.images) {}

  void Add(const fs::path& path) {
    try {
      std::optional<ImageTable> table = ReadImageTable(path, index_, spec_);
      if (!table && !spec_.table.empty()) throw Malformed("has no column that names the images");
      if (!table) return;
      result_.entries.resize(arrangement_.images.size());
      table_numbers_.resize(arrangement_.images.size());
      // A sample submission lists the test images with made-up labels.
      const bool made_up =
          spec_.table.empty() && HasWord(path.stem().native(), {"submission", "predictions"});
      if (made_up || RoleOfFile(path) == Role::kTest) MarkAsTest(*table);
      if (made_up) return;
      if (table->split) AddSplits(*table, *table->split);
      // The names of class folders show the column that labels a split without such folders.
      const auto first = index_.Find(CellOf(table->rows[0], table->file), path);
      const bool flat = first.empty() || arrangement_.images[first[0]].class_folder == nullptr;
      const std::set<std::string> none;
      const auto chosen =
          ChooseLabels(*table, flat && !arrangement_.doubt ? arrangement_.classes : none, spec_);
      if (chosen) return AddLabels(*table, *chosen);
      if (table->header.size() == 1) return;
      if (!flat && GroupsOtherwise(*table, FolderClasses(*table))) {
        result_.contradicts_folders = true;
        result_.unclear.reset();
      }
      throw UnclearColumn("names the images, but no column is clearly their label (it has " +
                          ColumnsOf(*table) + ")");
    } catch (const UnclearColumn& error) {
      if (!result_.unclear)
        result_.unclear = InputError(path.string() + " " + error.what(), kAdvice);
    } catch (const Malformed& error) {
      if (!result_.fault) result_.fault = InputError(path.string() + " " + error.what(), kAdvice);
    } catch (const InputError& error) {
      if (!result_.fault) result_.fault = error;
    }
  }

  TableLabels Result() && {
    for (size_t i = 0; i < splits_.size(); ++i) {
      if (splits_[i] != Role::kUnnamed) result_.entries[i].role = splits_[i];
    }
    return std::move(result_);
  }

 private:
  static std::string ColumnsOf(const ImageTable& table) {
    Words names;
    for (size_t i = 0; i < table.header.size(); ++i) names.push_back(ColumnName(table.header, i));
    return Abridged(names);
  }

  Words FolderClasses(const ImageTable& table) const {
    return Mapped(table.rows, [&](const Words& row) {
      const auto found = index_.Find(CellOf(row, table.file), table.path);
      const Folder* folder = found.empty() ? nullptr : arrangement_.images[found[0]].class_folder;
      return folder == nullptr ? "" : folder->Name();
    });
  }

  // A list without labels can still tell the unlabelled test images from others.
  void MarkAsTest(const ImageTable& table) {
    for (const Words& row : table.rows) {
      const auto found = index_.Find(CellOf(row, table.file), table.path);
      if (found.size() == 1 && result_.entries[found[0]].label.empty())
        result_.entries[found[0]].role = Role::kTest;
    }
  }

  // A table may give the splits although it gives no labels.
  void AddSplits(const ImageTable& table, SplitColumn& column) {
    splits_.resize(arrangement_.images.size());
    try {
      for (size_t i = 0; i < table.rows.size(); ++i) {
        const auto found = index_.Find(CellOf(table.rows[i], table.file), table.path);
        if (found.size() != 1) continue;
        const Role role = column.RoleIn(table.rows[i], Concat("line ", table.lines[i]));
        const Role before = std::exchange(splits_[found[0]], role);
        if (before != Role::kUnnamed && before != role)
          throw Conflict(table, i, "split", kOneSplit);
      }
      column.RequireNamedValues();
      result_.split_source = Concat("the column ", ColumnName(table.header, column.Index()), " of ",
                                    table.path.filename().string());
    } catch (const InputError& error) {
      if (!result_.split_fault) result_.split_fault = error;
    }
  }

  void AddLabels(const ImageTable& table, const LabelColumn& column) {
    result_.tables.push_back(table.path);
    const std::string source = column.source + " of " + table.path.filename().string();
    if (std::ranges::count(result_.sources, source) == 0) result_.sources.push_back(source);
    result_.marks.insert(column.marks.begin(), column.marks.end());
    const bool has_header = HasNames(table.header);
    const Role table_role = RoleOfFile(table.path);
    std::vector<size_t> missing;
    for (size_t i = 0; i < table.rows.size(); ++i) {
      const Words& row = table.rows[i];
      // A comma without quotes would cut a label short.
      if (has_header && row.size() > table.header.size()) {
        throw Malformed(Concat("has ", row.size(), " cells in line ", table.lines[i], ", not ",
                               table.header.size()));
      }
      const std::vector<uint32_t> found = index_.Find(CellOf(row, table.file), table.path);
      if (found.size() > 1) throw Ambiguity(table, i, found);
      if (found.empty()) {
        RequireUnicode(table, CellOf(row, table.file), table.lines[i]);
        missing.push_back(i);
        continue;
      }
      Enter(found[0], {column.labels[i], table.split ? Role::kUnnamed : table_role}, table, i);
    }
    if (missing.empty()) return;
    result_.missing.push_back({missing.size(),
                               Concat(Counted(missing.size(), "row"), " of ", table.path.string(),
                                      " without an image, such as '",
                                      CellOf(table.rows[missing[0]], table.file).substr(0, 80),
                                      "' in line ", table.lines[missing[0]]),
                               "add the images or remove the rows"});
  }

  Malformed Ambiguity(const ImageTable& table, size_t row,
                      const std::vector<uint32_t>& found) const {
    return Malformed(Concat("could mean ", arrangement_.images[found[0]].Path().string(), " or ",
                            arrangement_.images[found[1]].Path().string(), " in line ",
                            table.lines[row], " (--layout ignore=NAME leaves a folder out)"));
  }

  static InputError Conflict(const ImageTable& table, size_t row, const std::string& what,
                             const char* advice) {
    return {Concat(table.path.string(), " gives ", CellOf(table.rows[row], table.file),
                   " a second ", what, " in line ", table.lines[row]),
            advice};
  }

  void Enter(uint32_t image, const TableLabels::Entry& said, const ImageTable& table, size_t row) {
    TableLabels::Entry& entry = result_.entries[image];
    if (!entry.label.empty() && said.label.empty()) return;
    if (!entry.label.empty()) {
      if (entry.label != said.label) {
        throw Conflict(table, row, "label ('" + said.label + "' after '" + entry.label + "')",
                       table_numbers_[image] == result_.tables.size()
                           ? "keep one row for each image, as it can have only one class"
                           : "correct it, or choose one of the tables with --layout table=FILE");
      }
      if (said.role == Role::kUnnamed) return;
      if (entry.role != Role::kUnnamed && entry.role != said.role)
        throw Conflict(table, row, "split", kOneSplit);
    }
    if (said.label.empty() && said.role == Role::kUnnamed) return;
    entry = said;
    table_numbers_[image] = result_.tables.size();
  }

  const Arrangement& arrangement_;
  const LayoutSpec& spec_;
  ImageIndex index_;
  // For each image, these hold the number of the table that labelled it, from 1, and the split that
  // a column gives it.
  std::vector<uint32_t> table_numbers_;
  std::vector<Role> splits_;
  TableLabels result_;
};

}  // namespace

TableLabels ReadLabelTables(const Folder& root, const Arrangement& arrangement,
                            const Context& context) {
  const std::vector<fs::path> tables = TablesToRead(root, context);
  if (tables.empty()) return {};
  Reader reader(arrangement, context.spec);
  for (const fs::path& table : tables) reader.Add(table);
  return std::move(reader).Result();
}

}  // namespace trainbench::data
