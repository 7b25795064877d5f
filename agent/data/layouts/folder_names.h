// These functions find signs in the names of folders that they are not classes.
#pragma once

#include <set>
#include <string>

#include "agent/data/layouts/layout.h"

namespace trainbench::data {

// Returns true for "train" and "val_images_2", but not for "test_tube".
bool IsOnlySplitName(const std::string& name);
// Returns true for train and holdout, although only the first says which split it is.
bool AreAllSplits(const Words& names);
// Returns true for cat, dog and test. Classes called "train" or "valid" are common, so they alone
// do not count.
bool IncludeSplit(const Words& names);

// `archives` has the names that stand for archives.
bool LookLikeShards(const Words& names, const std::set<std::string>& archives);
// Returns true for 0.tar and 1.tar, which may be shards as well as classes.
bool AreCountedArchives(const Words& names, const std::set<std::string>& archives);

// Returns the folders that seem to hold masks or targets for the images in the others.
Words AnnotationsAmong(const Words& names);
// Returns true for a name such as "images", which says nothing about what they show.
bool IsPlainImagesName(const std::string& name);
bool IsUnlabelledName(const std::string& name);

}  // namespace trainbench::data
