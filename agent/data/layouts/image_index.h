#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "agent/data/layouts/class_folders.h"

namespace trainbench::data {

// Finds the image that a table's cell means by a path, a file's name or the name without suffix.
class ImageIndex {
 public:
  // `images` must outlive the index.
  explicit ImageIndex(const std::vector<ImageFile>& images);

  // Returns whether any image has that name, in whatever folder.
  bool HasName(const std::string& cell) const;
  // Returns the images that fit best. Where several have the name, the cell's folders decide, and
  // then the place and the name of the table.
  std::vector<uint32_t> Find(const std::string& cell, const fs::path& table) const;

 private:
  const std::vector<ImageFile>& images_;
  std::unordered_map<std::string, std::vector<uint32_t>> by_stem_;
};

}  // namespace trainbench::data
