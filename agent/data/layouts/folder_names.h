// What the names of folders say against their being classes.
#pragma once

#include <set>
#include <string>

#include "agent/data/layouts/layout.h"

namespace trainbench::data {

// True for "train" and "val_images_2", but not for "test_tube".
bool IsOnlySplitName(const std::string& name);
// As train and holdout are, although only the first says which split it is.
bool AreAllSplits(const Words& names);
// As in cat, dog and test. The classes "train" and "valid" are common, and do not count alone.
bool IncludeSplit(const Words& names);

// `archives` has the names that stand for archives.
bool LookLikeShards(const Words& names, const std::set<std::string>& archives);
// As 0.tar and 1.tar are, which may be shards as well as classes.
bool AreCountedArchives(const Words& names, const std::set<std::string>& archives);

// Those that seem to hold masks or targets for the images in the others.
Words AnnotationsAmong(const Words& names);
// As "images" is, which says nothing about what they show.
bool IsPlainImagesName(const std::string& name);
bool IsUnlabelledName(const std::string& name);

}  // namespace trainbench::data
