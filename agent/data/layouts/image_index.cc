#include "agent/data/layouts/image_index.h"

#include <algorithm>

#include "agent/data/images/decode.h"

namespace trainbench::data {
namespace {

std::string NameIn(const std::string& cell) { return cell.substr(cell.find_last_of("/\\") + 1); }

// Spreadsheets drop the zeros before a number, and may write it as a fraction.
std::string StemOf(std::string name) {
  if (HasImageSuffix(name)) name.erase(name.rfind('.'));
  std::string_view digits = name;
  if (digits.ends_with(".0")) digits.remove_suffix(2);
  const auto number = ParseNumber<uint64_t>(digits);
  return number ? std::to_string(*number) : name;
}

// Returns how many of the last folders of two paths are the same.
size_t SharedFolders(std::string_view one, std::string_view other) {
  size_t count = 0;
  for (; !one.empty() && !other.empty(); ++count) {
    const size_t start = one.find_last_of("/\\") + 1;
    const size_t other_start = other.rfind('/') + 1;
    if (one.substr(start) != other.substr(other_start)) break;
    one = one.substr(0, start == 0 ? 0 : start - 1);
    other = other.substr(0, other_start == 0 ? 0 : other_start - 1);
  }
  return count;
}

}  // namespace

ImageIndex::ImageIndex(const std::vector<ImageFile>& images) : images_(images) {
  for (uint32_t i = 0; i < images.size(); ++i) by_stem_[StemOf(*images[i].name)].push_back(i);
}

bool ImageIndex::HasName(const std::string& cell) const {
  return by_stem_.contains(StemOf(NameIn(cell)));
}

std::vector<uint32_t> ImageIndex::Find(const std::string& cell, const fs::path& table) const {
  const std::string name = NameIn(cell);
  const auto found = by_stem_.find(StemOf(name));
  if (found == by_stem_.end()) return {};
  if (found->second.size() == 1) return {found->second[0]};

  const std::string folders = cell.substr(0, cell.size() - std::min(cell.size(), name.size() + 1));
  const std::string home = table.parent_path().native() + "/";
  const Role role = RoleOfFile(table);
  const Role wanted = role == Role::kUnnamed ? Role::kTrain : role;
  std::vector<uint32_t> best;
  std::tuple<size_t, bool, bool, bool> best_fit;
  for (const uint32_t i : found->second) {
    const ImageFile& image = images_[i];
    const std::string& folder = image.folder->path.native();
    const std::tuple fit(SharedFolders(folders, folder), (folder + "/").starts_with(home),
                         image.role == wanted, *image.name == name);
    if (fit > best_fit) best.clear();
    if (fit >= best_fit) best.push_back(i);
    best_fit = std::max(fit, best_fit);
  }
  return best;
}

}  // namespace trainbench::data
