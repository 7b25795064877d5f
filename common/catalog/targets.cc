#include "common/catalog/targets.h"

#include <algorithm>

#include "common/base/files.h"
#include "common/base/text.h"
#include "common/catalog/hugging_face/config.h"
#include "common/catalog/hugging_face/hub.h"
#include "common/catalog/yaml.h"

namespace trainbench::catalog {
namespace {

namespace fs = std::filesystem;

// Descriptions and campaigns may be written in JSON too, so the content decides.
bool IsConfig(const fs::path& file, const std::string& text) {
  const std::string lower = Lowercase(text);
  const auto mentions = [&](const char* word) { return lower.find(word) != std::string::npos; };
  if (Trim(text).starts_with('{') && mentions("\"model_type\"")) return true;
  if (Lowercase(file.extension().string()) != ".json") return false;
  return mentions("model_type") ||
         !(mentions("input") || mentions("workload") || mentions("module"));
}

fs::path ConfigIn(const fs::path& folder) {
  std::error_code ignored;
  for (const fs::path& file : {folder / "config.json", CachedConfig(folder)}) {
    if (fs::exists(file, ignored)) return file;
  }
  throw InputError(folder.string() + " is a folder without a config.json",
                   "name a Hugging Face model's folder, a YAML file or a script");
}

// People leave out "hf:", or paste the address of a model's page.
void RefuseUnmarkedHubName(const std::string& target, const fs::path& path) {
  constexpr std::string_view kPage = "https://huggingface.co/";
  const bool is_page = target.starts_with(kPage);
  const Words parts = Split(target.substr(is_page ? kPage.size() : 0), '/');
  std::error_code ignored;
  if (is_page ? parts.size() < 2 : parts.size() != 2 || fs::exists(path.parent_path(), ignored))
    return;
  throw InputError(
      "there is no file or folder " + target,
      "for a model on Hugging Face, write " + ShellWord("hf:" + parts[0] + '/' + parts[1]));
}

bool HasFileSuffix(const std::string& target) {
  const std::string suffix = Lowercase(fs::path(target).extension().string());
  return suffix == ".yaml" || suffix == ".yml" || suffix == ".json";
}

}  // namespace

bool IsOnHub(const std::string& target) { return Lowercase(target).starts_with("hf:"); }

bool IsExternal(const std::string& target, const fs::path& folder) {
  if (target.empty() || std::ranges::count(BundledNames(), target) > 0) return false;
  std::error_code ignored;
  return IsOnHub(target) || HasFileSuffix(target) || target.find('/') != std::string::npos ||
         fs::exists(folder / target, ignored);
}

Target ReadTarget(const std::string& target, const fs::path& folder) {
  if (IsOnHub(target)) {
    const std::string name = target.substr(target.substr(3).starts_with("//") ? 5 : 3);
    const std::string origin = "hf:" + name;
    return {{origin, DescribeConfig(origin, ReadHubConfig(name))}, true};
  }
  fs::path file = target.starts_with("~/")
                      ? fs::path(Environment("HOME").value_or("~") + target.substr(1))
                      : folder / target;
  std::error_code ignored;
  const bool is_folder = fs::is_directory(file, ignored);
  if (is_folder) file = ConfigIn(file);
  if (!fs::exists(file, ignored) && !HasFileSuffix(target)) RefuseUnmarkedHubName(target, file);
  const std::string text = ReadYamlFile(file);
  if (!is_folder && !IsConfig(file, text)) return {{file.string(), text}};
  return {{file.string(), DescribeConfig(file.string(), text)}, true};
}

Description FindDescription(const std::string& target) {
  return IsExternal(target, "") ? ReadTarget(target, "").description : Bundled(target);
}

}  // namespace trainbench::catalog
