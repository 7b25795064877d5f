#pragma once

#include <optional>
#include <string>
#include <vector>

#include "agent/data/layouts/layout.h"

namespace trainbench::data {

struct ImageFile {
  const Folder* folder;
  const std::string* name;
  // It is null if the image is in no folder that could be its class.
  const Folder* class_folder = nullptr;
  Role role = Role::kUnnamed;
  // Whether its folder holds images to predict, which stand beside any labelled test split.
  bool for_prediction = false;

  fs::path Path() const { return folder->path / *name; }
};

// What the folders say about the images in them.
struct Arrangement {
  std::vector<ImageFile> images;
  // The names of the training split's class folders.
  std::set<std::string> classes;
  // The reason why these may be something else, such as shards. They must then not serve as labels.
  std::optional<InputError> doubt;
  // The names of the splits that serve only where there is no test split.
  Words spare_folders;
};

// Returns all the images in and below the folder.
std::vector<ImageFile> ImagesIn(const Folder& folder);

Arrangement Arrange(const Folder& root, const Context& context);

// Throws InputError if some are masks of others in their folder, as x_mask.png is of x.jpg.
void RequireNoMasks(const std::vector<ImageFile>& images);

}  // namespace trainbench::data
