#include "agent/data/layouts/folder_names.h"

#include <algorithm>

namespace trainbench::data {
namespace {

// Among more folders, one with the name of a split is a class.
constexpr size_t kMostSplitFolders = 6;

// Returns the same key for "Ground Truth" and "groundtruth2".
std::string KeyOf(const std::string& name) { return Join(WordsOf(WithoutDigits(name)), ""); }

bool IsOtherSplitName(const std::string& name) {
  Words words = WordsOf(WithoutDigits(name));
  std::erase_if(words, [](const std::string& word) {
    return IsOneOf(word, {"images", "imgs", "img", "data", "set"});
  });
  return IsOneOf(Join(words, ""),
                 {"eval", "evaluation", "holdout", "heldout", "dev", "extra", "gallery", "query",
                  "probe", "pred", "predict", "inference", "unseen"});
}

bool SaysPart(const std::string& name) {
  return HasWord(name, {"part", "shard", "batch", "chunk", "fold", "split", "subset", "vol",
                        "volume", "disk", "disc"});
}

// Returns the name without its counter: "images" for images_001 and imagesA.
std::string SeriesOf(const std::string& name) {
  Words words = WordsOf(WithoutDigits(name));
  if (words.size() > 1 && words.back().size() == 1) words.pop_back();
  return Join(words, " ");
}

// The program split calls its pieces xaa, xab and so on.
bool CountInLetters(const Words& names) {
  return std::ranges::any_of(names, [&](const std::string& name) {
    return name.ends_with("aa") &&
           std::ranges::count(names, name.substr(0, name.size() - 1) + "b") > 0 &&
           std::ranges::all_of(names,
                               [&](const auto& other) { return other.size() == name.size(); });
  });
}

// Cameras fill 100CANON, and then 101CANON.
bool AreCameraFolders(const Words& names) {
  std::set<std::string> makers;
  for (const std::string& name : names) {
    if (name.size() != 8 || ParseNumber<int>(name.substr(0, 3)).value_or(0) < 100) return false;
    const std::string maker = name.substr(3);
    if (Lowercase(maker) == maker) return false;
    makers.insert(maker);
  }
  return makers.size() < names.size();
}

}  // namespace

bool IsOnlySplitName(const std::string& name) {
  return RoleOf(name) != Role::kUnnamed &&
         std::ranges::all_of(WordsOf(name), [](const std::string& word) {
           return RoleOf(word) != Role::kUnnamed ||
                  IsOneOf(WithoutDigits(word), {"", "images", "imgs", "img", "data", "set"});
         });
}

bool AreAllSplits(const Words& names) {
  return names.size() > 1 && std::ranges::all_of(names, [](const std::string& name) {
           return IsOnlySplitName(name) || IsOtherSplitName(name);
         });
}

bool IncludeSplit(const Words& names) {
  if (names.size() > kMostSplitFolders) return false;
  const bool others = std::ranges::any_of(names, IsOtherSplitName);
  return AreAllSplits(names) || std::ranges::any_of(names, [&](const std::string& name) {
           return IsOnlySplitName(name) && (others || !IsOneOf(KeyOf(name), {"train", "valid"}));
         });
}

bool LookLikeShards(const Words& names, const std::set<std::string>& archives) {
  if (2 * std::ranges::count_if(names, SaysPart) > std::ssize(names)) return true;
  if (AreCameraFolders(names) || (archives.contains(names[0]) && CountInLetters(names)))
    return true;
  std::map<std::string, Words> series;
  for (const std::string& name : names) series[SeriesOf(name)].push_back(name);
  return std::ranges::any_of(series, [&](const auto& entry) {
    const auto& [stem, members] = entry;
    if (members.size() < 2) return false;
    if (SaysPart(stem) || HasWord(stem, {"images", "image", "imgs", "img", "photos", "pictures",
                                         "data", "dataset", "set", "archive", "folder", "dir"})) {
      return true;
    }
    // Numbered archives are shards, except for those of WordNet's ids and of class numbers.
    const bool class_numbers = stem.empty() && (members[0].size() == 1 || members[0][0] != '0');
    return archives.contains(members[0]) && !class_numbers && !IsOneOf(stem, {"n", "class"});
  });
}

bool AreCountedArchives(const Words& names, const std::set<std::string>& archives) {
  return std::ranges::all_of(names, [&](const std::string& name) {
    return archives.contains(name) && (name.size() == 1 || WithoutDigits(name).empty());
  });
}

Words AnnotationsAmong(const Words& names) {
  const auto says_mask = [](const std::string& name) {
    return HasWord(name, {"mask", "masks", "label", "labels", "depth"});
  };
  // This holds for leaf_images and leaf_masks, but not for mask_images and no_mask_images.
  const bool has_images = std::ranges::any_of(names, [&](const std::string& name) {
    return !says_mask(name) &&
           HasWord(name, {"image", "images", "img", "imgs", "rgb", "png", "jpg", "jpeg", "original",
                          "originals", "raw", "input", "inputs", "frames", "scans"});
  });
  const bool has_inputs = std::ranges::any_of(names, [](const std::string& name) {
    return IsOneOf(KeyOf(name), {"input", "inputs", "source", "lr"});
  });
  Words found;
  for (const std::string& name : names) {
    const std::string key = KeyOf(name);
    if (IsOneOf(key, {"masks", "labels", "thumbnails"}) ||
        key.find("groundtruth") != std::string::npos ||
        HasWord(name,
                {"annotation", "annotations", "segmentation", "segmentations", "trimaps", "gt"}) ||
        (says_mask(name) && (has_images || HasWord(name, {"manual", "binary", "seg"}))) ||
        (has_inputs && IsOneOf(key, {"output", "outputs", "target", "targets", "hr"}))) {
      found.push_back(name);
    }
  }
  return found;
}

bool IsPlainImagesName(const std::string& name) {
  return IsOneOf(KeyOf(name), {"images", "image", "imgs", "img", "jpegimages"});
}

bool IsUnlabelledName(const std::string& name) {
  return IsOneOf(KeyOf(name), {"unlabeled", "unlabelled", "unsorted"});
}

}  // namespace trainbench::data
