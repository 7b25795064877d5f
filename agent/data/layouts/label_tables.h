#pragma once

#include <optional>
#include <string>
#include <vector>

#include "agent/data/layouts/class_folders.h"

namespace trainbench::data {

// What the tables of a source say about its images.
struct TableLabels {
  struct Entry {
    // It is empty if no table labels the image.
    std::string label;
    Role role = Role::kUnnamed;
  };

  // There is one for each image, or none if no table names any.
  std::vector<Entry> entries;
  // The tables that gave labels, and how: "the column 'breed' of labels.csv".
  std::vector<fs::path> tables;
  Words sources;
  // The values that stood for no label in them, such as -1.
  std::set<std::string> marks;
  // The column that gave splits, if any: "the column 'usage' of labels.csv".
  std::string split_source;
  // The reason why a column that seems to give splits cannot be followed.
  std::optional<InputError> split_fault;
  // Rows whose images are not there.
  std::vector<LeftOut> missing;
  // A table is of no use if it is faulty, or if it has no column that is clearly the label.
  std::optional<InputError> fault;
  std::optional<InputError> unclear;
  // Whether an unclear table sorts the images of class folders only into other groups than those.
  bool contradicts_folders = false;
};

// Finds the tables by their content: one of their columns names the images. Throws InputError only
// if the user names a table that is not there.
TableLabels ReadLabelTables(const Folder& root, const Arrangement& arrangement,
                            const Context& context);

}  // namespace trainbench::data
