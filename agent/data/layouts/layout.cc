#include "agent/data/layouts/layout.h"

#include <algorithm>
#include <cctype>

#include "agent/data/images/decode.h"
#include "common/core/error.h"
#include "common/core/text.h"

namespace trainbench::data {
namespace {

// Equal for "train-images.idx3-ubyte" and "train-images-idx3-ubyte.gz".
std::vector<std::string> Identity(const fs::path& file) {
  std::vector<std::string> words = WordsOf(file.filename().native());
  std::erase(words, "gz");
  return words;
}

}  // namespace

std::vector<std::string> WordsOf(std::string_view name) {
  std::string text = Lowercase(name);
  std::ranges::replace_if(
      text, [](unsigned char letter) { return std::isalnum(letter) == 0; }, ' ');
  std::vector<std::string> words = Split(text, ' ');
  std::erase(words, "");
  return words;
}

Role RoleOf(std::string_view name) {
  for (std::string word : WordsOf(name)) {
    // As in val2017, trainset and testdata.
    if (word != "t10k") word.erase(word.find_last_not_of("0123456789") + 1);
    if (word.ends_with("set") || word.ends_with("data"))
      word.erase(word.size() - (word.back() == 't' ? 3 : 4));
    if (word == "train" || word == "training") return Role::kTrain;
    if (word == "test" || word == "testing" || word == "t10k") return Role::kTest;
    if (word == "val" || word == "valid" || word == "validation") return Role::kValidation;
  }
  return Role::kUnnamed;
}

std::vector<fs::path> DataFiles(const Folder& folder) {
  constexpr size_t kMostFiles = 2000;
  std::vector<fs::path> files;
  for (const std::string& name : folder.files) {
    if (files.size() == kMostFiles) return {};
    if (!IsImageFile(folder.path, name)) files.push_back(folder.path / name);
  }
  // Kaggle wraps each file in a folder of its name.
  for (const Folder& inner : folder.folders) {
    if (inner.files.size() == 1 && Identity(inner.files[0]) == Identity(inner.path)) {
      files.push_back(inner.path / inner.files[0]);
    }
  }
  return files;
}

std::map<Role, fs::path> FilesByRole(const std::vector<fs::path>& files) {
  std::map<Role, fs::path> chosen;
  for (const fs::path& file : files) {
    fs::path& holder = chosen.emplace(RoleOf(file.filename().native()), file).first->second;
    if (Identity(holder) != Identity(file)) {
      throw InputError(holder.string() + " and " + file.string() + " could be the same split",
                       "keep one data set in a folder, with 'train' and 'test' in its file names");
    }
    if (holder.extension() == ".gz") holder = file;
  }
  return chosen;
}

}  // namespace trainbench::data
