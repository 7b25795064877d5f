#include "agent/data/layouts/layout.h"

#include <algorithm>
#include <cctype>

#include "agent/data/images/decode.h"

namespace trainbench::data {

Words WordsOf(std::string_view name) {
  Words words(1);
  unsigned char before = ' ';
  for (const unsigned char letter : name) {
    if (std::isalnum(letter) == 0 || (std::islower(before) != 0 && std::isupper(letter) != 0))
      words.emplace_back();
    if (std::isalnum(letter) != 0) words.back() += static_cast<char>(std::tolower(letter));
    before = letter;
  }
  std::erase(words, "");
  return words;
}

bool IsOneOf(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

bool HasWord(std::string_view name, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(
      WordsOf(name), [&](const std::string& word) { return IsOneOf(WithoutDigits(word), words); });
}

std::string WithoutDigits(std::string name) {
  std::erase_if(name, [](unsigned char letter) { return std::isdigit(letter) != 0; });
  return name;
}

Role RoleOf(std::string_view name) {
  for (std::string word : WordsOf(name)) {
    // A suffix does not change the role, as in val2017, trainset and testdata.
    if (word != "t10k") word.erase(word.find_last_not_of("0123456789") + 1);
    if (word.ends_with("set") || word.ends_with("data"))
      word.erase(word.size() - (word.back() == 't' ? 3 : 4));
    if (IsOneOf(word, {"train", "training"})) return Role::kTrain;
    if (IsOneOf(word, {"test", "testing", "t10k"})) return Role::kTest;
    if (IsOneOf(word, {"val", "valid", "validation"})) return Role::kValidation;
  }
  return Role::kUnnamed;
}

bool SaysAnnotations(std::string_view name) {
  return HasWord(name, {"mask", "masks", "labels", "annotation", "annotations", "segmentation",
                        "segmentations", "trimaps", "gt", "groundtruth", "truth"});
}

std::string Abridged(const Words& names) {
  constexpr size_t kShown = 8;
  if (names.size() <= kShown) return Join(names, ", ");
  return Join(Words(names.begin(), names.begin() + kShown - 1), ", ") + ", ...";
}

LeftOut Unlabelled(Role role, uint64_t count, const std::string& where, const std::string& remedy) {
  if (role == Role::kTest) return {count, Counted(count, "unlabelled test image") + where};
  if (role == Role::kValidation)
    return {count, Counted(count, "unlabelled validation image") + where};
  return {count, Counted(count, "image") + " without a label" + where, remedy};
}

LeftOut UnusedValidation(uint64_t count, const std::string& noun) {
  return {count, Counted(count, "validation " + noun) + ", as there is a test split"};
}

std::map<std::string, int64_t> NumberClasses(Words& names) {
  const auto is_number = [](const std::string& name) {
    return ParseNumber<uint64_t>(name).has_value();
  };
  std::ranges::sort(names);
  if (std::ranges::all_of(names, is_number)) std::ranges::sort(names, NaturalLess);
  std::map<std::string, int64_t> numbers;
  for (const std::string& name : names) numbers.emplace(name, numbers.size());
  return numbers;
}

bool SameButForGzip(std::string_view name, std::string_view other) {
  const auto identity = [](std::string_view text) {
    Words words = WordsOf(text);
    std::erase(words, "gz");
    return words;
  };
  return identity(name) == identity(other);
}

bool WrapsOneFile(const Folder& folder) {
  return folder.files.size() == 1 && folder.folders.empty() &&
         SameButForGzip(folder.files[0], folder.Name());
}

std::vector<fs::path> DataFiles(const Folder& folder) {
  constexpr size_t kMostFiles = 2000;
  std::vector<fs::path> files;
  for (const std::string& name : folder.files) {
    if (files.size() == kMostFiles) return {};
    // Annotations come as a file for each image, and reading them all would take long.
    const bool annotation = name.ends_with(".xml") || name.ends_with(".json");
    if (!annotation && !IsImageFile(folder.path, name)) files.push_back(folder.path / name);
  }
  for (const Folder& inner : folder.folders) {
    if (WrapsOneFile(inner)) files.push_back(inner.path / inner.files[0]);
  }
  return files;
}

std::map<Role, fs::path> FilesByRole(const std::vector<fs::path>& files) {
  std::map<Role, fs::path> chosen;
  for (const fs::path& file : files) {
    fs::path& holder = chosen.emplace(RoleOfFile(file), file).first->second;
    if (!SameButForGzip(holder.filename().native(), file.filename().native())) {
      throw InputError(holder.string() + " and " + file.string() + " could be the same split",
                       "put 'train' and 'test' into the files' names, or leave one out with "
                       "--layout ignore=NAME");
    }
    if (holder.extension() == ".gz") holder = file;
  }
  return chosen;
}

InputError SameSplitError(const fs::path& one, const fs::path& other) {
  for (const auto& [masks, images] : {std::pair(one, other), std::pair(other, one)}) {
    if (!SaysAnnotations(masks.filename().native()) || SaysAnnotations(images.filename().native()))
      continue;
    return {masks.string() + " looks like the annotations of " + images.string(),
            "leave it out with --layout ignore=" + masks.filename().string()};
  }
  return {one.string() + " and " + other.string() + " could be the same split",
          "pass --layout parts to join them, test=NAME to test on one, or ignore=NAME to leave one "
          "out"};
}

}  // namespace trainbench::data
