#include "agent/data/layouts/label_columns.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "agent/data/files/text_table.h"
#include "agent/data/images/decode.h"
#include "agent/data/layouts/columns.h"
#include "agent/data/layouts/csv_rows.h"
#include "agent/data/layouts/placeholders.h"
#include "common/base/ranges.h"

namespace trainbench::data {
namespace {

// A file that names no image in so many rows is something else.
constexpr size_t kRowsToTry = 2000;
constexpr size_t kMostColumns = 256;

bool IsFileColumn(const std::string& name) {
  return HasWord(name, {"id", "file", "files", "filename", "filenames", "fname", "filepath",
                        "filepaths", "path", "image", "images", "imageid", "img", "name"}) &&
         !IsLabelColumn(name);
}

// Moves the header out of the rows, and drops the titles above it.
void TakeHeader(ImageTable& table, const ImageIndex& index, const LayoutSpec& spec) {
  constexpr size_t kMostTitleRows = 20;
  const auto names_image = [&](const std::string& cell) {
    return index.HasName(cell) || HasImageSuffix(cell);
  };
  const auto is_known = [&](const std::string& cell) {
    return !cell.empty() &&
           (IsFileColumn(cell) || IsLabelColumn(cell) || cell == spec.file || cell == spec.label);
  };
  const auto is_data = [&](const Words& row) { return std::ranges::any_of(row, names_image); };
  const size_t first = std::ranges::find_if(table.rows, is_data) - table.rows.begin();
  // The rows before the first image are titles, the header, or name images that are missing.
  std::optional<size_t> header;
  std::pair<size_t, ptrdiff_t> best;
  for (size_t i = 0; i < std::min(first, kMostTitleRows); ++i) {
    const Words& row = table.rows[i];
    const std::pair fit(std::min(row.size(), table.rows[first].size()),
                        std::ranges::count_if(row, is_known));
    if (fit > best || (fit == best && fit.second > 0)) header = i;
    best = std::max(best, fit);
  }
  if (header) {
    table.header = table.rows[*header];
    table.rows.erase(table.rows.begin(), table.rows.begin() + *header + 1);
    table.lines.erase(table.lines.begin(), table.lines.begin() + *header + 1);
  }
  size_t kept = 0;
  size_t width = table.header.size();
  for (size_t i = 0; i < table.rows.size(); ++i) {
    Words& row = table.rows[i];
    // Files that were joined repeat the header.
    if (row == table.header || (row[0].starts_with('#') && !is_data(row))) continue;
    if (!header) width = std::max(width, row.size());
    table.lines[kept] = table.lines[i];
    table.rows[kept++].swap(row);
  }
  table.rows.resize(kept);
  table.lines.resize(kept);
  table.header.resize(std::max(width, kept > 0 && best.second == 0 ? table.rows[0].size() : 0));
}

// Returns the column whose cells name the most images. Small numbers name files by chance, so a
// column of numbers needs a fitting name if the table has a header.
std::optional<size_t> FileColumn(const ImageTable& table, const ImageIndex& index) {
  const bool named = HasNames(table.header);
  std::optional<size_t> best;
  std::tuple<bool, size_t, bool> best_fit;
  bool tie = false;
  for (size_t column = 0; column < table.header.size(); ++column) {
    std::unordered_set<std::string_view> found;
    bool suffixes = false;
    bool numbers = true;
    for (const Words& row : table.rows) {
      const std::string& cell = CellOf(row, column);
      if (!index.HasName(cell)) continue;
      found.insert(cell);
      suffixes = suffixes || HasImageSuffix(cell);
      numbers = numbers && CsvNumber(cell);
    }
    const bool fitting = IsFileColumn(table.header[column]);
    if (found.empty() || IsLabelColumn(table.header[column]) || (named && numbers && !fitting))
      continue;
    const std::tuple fit(suffixes, found.size(), fitting);
    if (fit == best_fit) tie = tie || numbers;
    if (fit > best_fit) std::tie(best, best_fit, tie) = std::tuple(column, fit, false);
  }
  if (tie) throw UnclearColumn("has several columns that could name the images");
  return best;
}

// "3.0" is the class 3, and "NaN" is none.
std::string LabelIn(const std::string& cell) {
  if (IsOneOf(Lowercase(cell), {"nan", "n/a", "#n/a", "null"}) || cell == "NA") return "";
  const std::optional<double> number = CsvNumber(cell);
  const bool whole = number && std::abs(*number) < 1e15 && *number == std::floor(*number);
  // The comma of "1,0" may also stand between two classes.
  const bool plain = cell.find_first_of(",eE") == std::string::npos;
  return whole && plain ? std::to_string(static_cast<int64_t>(*number)) : cell;
}

Words LabelsIn(const ImageTable& table, size_t column) {
  // Kaggle's ImageNet puts boxes after the class.
  const bool boxes = ColumnKey(table.header[column]) == "predictionstring";
  return Mapped(table.rows, [&](const Words& row) {
    const std::string& cell = CellOf(row, column);
    return LabelIn(boxes ? cell.substr(0, cell.find(' ')) : cell);
  });
}

std::set<std::string> Distinct(const Words& labels) {
  std::set<std::string> distinct(labels.begin(), labels.end());
  distinct.erase("");
  return distinct;
}

// Returns whether two columns group the rows alike, as class numbers and class names do.
bool SameClasses(const Words& one, const Words& other) {
  std::set<std::pair<std::string_view, std::string_view>> pairs;
  for (size_t i = 0; i < one.size(); ++i) {
    if (!one[i].empty() || !other[i].empty()) pairs.emplace(one[i], other[i]);
  }
  return pairs.size() == Distinct(one).size() && pairs.size() == Distinct(other).size();
}

// Returns the labels if there is a column for each class, with a single 1 in each row.
std::optional<Words> OneHotLabels(const ImageTable& table, const std::vector<size_t>& columns) {
  Words labels;
  for (const Words& row : table.rows) {
    Words marked;
    for (const size_t column : columns) {
      const std::string value = LabelIn(CellOf(row, column));
      if (table.header[column].empty() || (value != "0" && value != "1")) return std::nullopt;
      if (value == "1") marked.push_back(table.header[column]);
    }
    if (marked.size() != 1) return std::nullopt;
    labels.push_back(marked[0]);
  }
  return labels;
}

bool IsList(const std::string& label, const std::map<std::string, size_t>& counts) {
  const auto is_class = [&](const std::string& part) {
    return counts.contains(std::string(Trim(part)));
  };
  for (const char separator : {' ', ',', ';', '|'}) {
    const Words parts = Split(label, separator);
    if (parts.size() > 1 && std::ranges::all_of(parts, is_class)) return true;
  }
  return label.starts_with('[') || label.starts_with('{');
}

// Each spelling of a label would become a class of its own.
void RequireClasses(const ImageTable& table, const Words& labels, size_t column) {
  std::map<std::string, size_t> counts;
  for (const std::string& label : labels) ++counts[label];
  counts.erase("");
  const auto refuse = [&](const std::string& label, const std::string& what) {
    const size_t row = std::ranges::find(labels, label) - labels.begin();
    throw Malformed(Concat("has the label '", label.substr(0, 40), "' in line ", table.lines[row],
                           ", which looks like ", what, " (--layout label=", column + 1,
                           " takes it as it is)"));
  };
  if (counts.size() > 1 && std::ranges::all_of(Distinct(labels), IsSplitValue))
    refuse(counts.begin()->first, "a split");
  constexpr size_t kManyRows = 5;
  size_t numbers = 0;
  Words rare;
  std::map<std::string, std::string> spellings;
  for (const auto& [label, count] : counts) {
    const auto number = ParseNumber<double>(label);
    if (IsList(label, counts)) refuse(label, "several classes");
    if (number && *number != std::floor(*number)) refuse(label, "a measurement");
    numbers += number && std::isfinite(*number) ? count : 0;
    if (count < kManyRows) rare.push_back(label);
    // The case of a single letter is often its meaning.
    const std::string plain = Lowercase(label.substr(0, label.find_last_not_of(".,;:") + 1));
    if (const auto [other, added] = spellings.emplace(plain, label); !added && plain.size() > 1)
      refuse(label, "another spelling of '" + other->second + "'");
  }
  if (rare.size() != 1 || counts.size() < 3 || counts[rare[0]] > 1) return;
  // A small test split may well have a single image of a class.
  const bool held_out = RoleOfFile(table.path) >= Role::kValidation;
  if (!ParseNumber<int64_t>(rare[0]) && (!held_out || numbers > 0))
    refuse(rare[0], "a slip, as no other row has it");
}

// Returns whether the column is about the image, but surely not its class.
bool IsRemark(const std::string& name) {
  return IsIndexColumn(name) ||
         HasWord(name, {"remark", "remarks", "note", "notes", "comment", "comments", "caption",
                        "text", "width", "height", "size", "url", "license", "author", "date"});
}

// Returns whether a column sorts or measures the images, so that being the only one makes it no
// label.
bool IsOtherFact(const ImageTable& table, size_t column) {
  const auto says_split = [](const std::string& name) {
    return HasWord(name, {"fold", "folds", "kfold", "cv", "split", "splits", "partition"});
  };
  const std::string& name = table.header[column];
  if (name.empty()) {
    // A list called train_split.txt has the labels of that split.
    const std::string stem = table.path.stem();
    const bool one_split =
        RoleOf(stem) != Role::kUnnamed && !(HasWord(stem, {"train"}) && HasWord(stem, {"test"}));
    return says_split(stem) && !one_split;
  }
  const std::set<std::string> values = Distinct(LabelsIn(table, column));
  const bool numbers = std::ranges::all_of(
      values, [](const std::string& value) { return CsvNumber(value).has_value(); });
  return says_split(name) || HasWord(name, {"photographer", "annotator", "patient"}) ||
         (numbers && !HasWord(name, {"class", "label", "category", "group"}) &&
          HasWord(name, {"age", "boneage", "year", "years", "months", "weight", "price", "count",
                         "score", "angle", "time", "batch", "shard"}));
}

}  // namespace

void RequireUnicode(const ImageTable& table, const std::string& text, uint64_t line) {
  if (ValidUtf8(text) == text) return;
  throw InputError(
      Concat(table.path.string(), " has '", ValidUtf8(text.substr(0, 40)), "' in line ", line,
             ", which is not UTF-8 but another encoding, such as Windows-1252"),
      "save it as \"CSV UTF-8\", or convert it with `iconv -f WINDOWS-1252 -t UTF-8`");
}

std::optional<ImageTable> ReadImageTable(const fs::path& path, const ImageIndex& index,
                                         const LayoutSpec& spec) {
  ImageTable table{.path = path};
  bool names_images = false;
  try {
    TextTable text(path);
    for (Words row; text.Read(row);) {
      if (!names_images && (table.rows.size() == kRowsToTry || row.size() > kMostColumns)) break;
      names_images = names_images || std::ranges::any_of(row, [&](const std::string& cell) {
                       return index.HasName(cell);
                     });
      table.rows.push_back(row);
      table.lines.push_back(text.LineNumber());
    }
  } catch (const Malformed&) {
    // Licences and notes are no tables.
    if (names_images || path.extension() != ".txt") throw;
  }
  if (!names_images) return std::nullopt;
  TakeHeader(table, index, spec);
  const auto file =
      spec.file.empty() ? FileColumn(table, index) : ColumnCalled(table.header, spec.file);
  if (!file || table.rows.empty()) return std::nullopt;
  table.file = *file;
  try {
    table.split = SplitColumn::Find(path, table.header, table.rows, spec);
  } catch (const UnclearColumn&) {
    table.split.reset();  // The column that the user names may be in another table.
  }
  return table;
}

bool GroupsOtherwise(const ImageTable& table, const Words& classes) {
  bool groups = false;
  for (size_t column = 0; column < table.header.size(); ++column) {
    if (table.IsFileOrSplit(column) || IsRemark(table.header[column])) continue;
    Words labels = LabelsIn(table, column);
    for (size_t i = 0; i < labels.size(); ++i) {
      if (classes[i].empty()) labels[i].clear();
    }
    if (SameClasses(labels, classes)) return false;
    const std::set<std::string> distinct = Distinct(labels);
    groups = groups || (distinct.size() > 1 && 2 * distinct.size() <= labels.size() &&
                        !CsvNumber(*distinct.begin()));
  }
  return groups && Distinct(classes).size() > 1;
}

std::optional<LabelColumn> ChooseLabels(const ImageTable& table,
                                        const std::set<std::string>& classes,
                                        const LayoutSpec& spec) {
  const auto choose = [&](size_t column) {
    LabelColumn chosen{LabelsIn(table, column), "the column " + ColumnName(table.header, column)};
    std::set<std::string> marks = MarksAmong(Distinct(chosen.labels));
    std::erase_if(
        marks, [&](const std::string& mark) { return spec.Keeps(mark) || classes.contains(mark); });
    chosen.marks.assign(marks.begin(), marks.end());
    for (size_t i = 0; i < chosen.labels.size(); ++i) {
      RequireUnicode(table, chosen.labels[i], table.lines[i]);
      if (marks.contains(chosen.labels[i])) chosen.labels[i].clear();
    }
    if (spec.label.empty()) RequireClasses(table, chosen.labels, column);
    return chosen;
  };
  if (!spec.label.empty()) return choose(ColumnCalled(table.header, spec.label));

  const bool has_header = HasNames(table.header);
  std::vector<size_t> others;
  std::vector<size_t> named;
  for (size_t column = 0; column < table.header.size(); ++column) {
    const std::string& name = table.header[column];
    if (table.IsFileOrSplit(column) || (has_header && IsRemark(name))) continue;
    others.push_back(column);
    // Beside x, y is a coordinate.
    const bool coordinate =
        ColumnKey(name) == "y" && std::ranges::count(table.header, "x", ColumnKey) > 0;
    if (IsLabelColumn(name) && !coordinate) named.push_back(column);
  }
  const auto holds_classes = [&](size_t column) {
    const std::set<std::string> distinct = Distinct(LabelsIn(table, column));
    return distinct.size() > 1 && std::ranges::includes(classes, distinct);
  };
  const std::vector<size_t>& likely = named.empty() ? others : named;
  if (!classes.empty()) {
    if (const auto found = std::ranges::find_if(likely, holds_classes); found != likely.end())
      return choose(*found);
  }
  if (!named.empty()) {
    const Words first = LabelsIn(table, named[0]);
    const bool agree = std::ranges::all_of(named, [&](size_t column) {
      return column == named[0] || SameClasses(first, LabelsIn(table, column));
    });
    return agree ? std::optional(choose(named[0])) : std::nullopt;
  }
  if (others.size() == 1) {
    // Captions and measurements hardly repeat.
    const bool repeats = 2 * Distinct(LabelsIn(table, others[0])).size() <= table.rows.size();
    return repeats && !IsOtherFact(table, others[0]) ? std::optional(choose(others[0]))
                                                     : std::nullopt;
  }
  if (auto labels = OneHotLabels(table, others)) {
    for (const size_t column : others)
      RequireUnicode(table, table.header[column], table.lines[0] - 1);
    return LabelColumn{std::move(*labels), "a column for each class"};
  }
  return std::nullopt;
}

}  // namespace trainbench::data
