#pragma once

#include <optional>
#include <string>
#include <vector>

#include "agent/data/layouts/layout.h"

namespace trainbench::data {

struct ImageFile {
  const Folder* folder;
  const std::string* name;
  // Null if it is in no folder that could be its class.
  const Folder* class_folder = nullptr;
  Role role = Role::kUnnamed;
  // Whether its folder holds images to predict, which stand beside any labelled test split.
  bool for_prediction = false;

  fs::path Path() const { return folder->path / *name; }
};

// What the folders say about the images in them.
struct Arrangement {
  // Every image of the source.
  std::vector<ImageFile> images;
  // The names of the training split's class folders.
  std::set<std::string> classes;
  // Why those may be something else, such as shards. They must then not serve as labels.
  std::optional<InputError> doubt;
  // The names of the splits that serve only where there is no test split.
  Words spare_folders;
};

// All the images in and below the folder.
std::vector<ImageFile> ImagesIn(const Folder& folder);

Arrangement Arrange(const Folder& root, const Context& context);

}  // namespace trainbench::data
