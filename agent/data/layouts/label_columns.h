#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "agent/data/layouts/image_index.h"

namespace trainbench::data {

// A table in which one column names images.
struct ImageTable {
  fs::path path;
  // As many as there are columns; all empty if the table has no header.
  Words header;
  std::vector<Words> rows;
  std::vector<uint64_t> lines;
  size_t file = 0;
  std::optional<size_t> split;
};

// Nothing if the file is no such table. Throws InputError or Malformed.
std::optional<ImageTable> ReadImageTable(const fs::path& path, const ImageIndex& index,
                                         const LayoutSpec& spec);

// Whether some columns of text sort the rows into groups, but none into those of `classes`, which
// has a name for each row whose image is in a class folder.
bool GroupsOtherwise(const ImageTable& table, const Words& classes);

struct LabelColumn {
  // One for each row, and empty where the row has none.
  Words labels;
  // "the column 'breed'".
  std::string source;
};

// Nothing unless one column is clearly the label: by the user's word, by its name, by holding only
// names among `classes`, or by being the only one left. Throws Malformed for cells that seem to
// be no classes.
std::optional<LabelColumn> ChooseLabels(const ImageTable& table,
                                        const std::set<std::string>& classes,
                                        const LayoutSpec& spec);

}  // namespace trainbench::data
