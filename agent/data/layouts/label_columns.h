#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "agent/data/layouts/image_index.h"
#include "agent/data/layouts/split_column.h"

namespace trainbench::data {

// A table in which one column names images.
struct ImageTable {
  fs::path path;
  // Each column has a name, which is empty if the table has no header.
  Words header;
  std::vector<Words> rows;
  std::vector<uint64_t> lines;
  size_t file = 0;
  std::optional<SplitColumn> split;

  bool IsFileOrSplit(size_t column) const {
    return column == file || (split && column == split->Index());
  }
};

// Returns nothing if the file is no such table. Throws InputError or Malformed.
std::optional<ImageTable> ReadImageTable(const fs::path& path, const ImageIndex& index,
                                         const LayoutSpec& spec);

// Returns whether some columns of text sort the rows into groups, but none into those of `classes`,
// which has a name for each row whose image is in a class folder.
bool GroupsOtherwise(const ImageTable& table, const Words& classes);

// Throws InputError unless the text, which is from that line, is UTF-8.
void RequireUnicode(const ImageTable& table, const std::string& text, uint64_t line);

struct LabelColumn {
  // Each row has a label, which is empty where none is known.
  Words labels;
  // A phrase such as "the column 'breed'".
  std::string source;
  // The values that stood for no label in some rows, such as -1.
  Words marks;
};

// Returns nothing unless one column is clearly the label: by the user's word, by its name, by
// holding only names among `classes`, or by being the only one left. Throws Malformed for cells
// that seem to be no classes.
std::optional<LabelColumn> ChooseLabels(const ImageTable& table,
                                        const std::set<std::string>& classes,
                                        const LayoutSpec& spec);

}  // namespace trainbench::data
