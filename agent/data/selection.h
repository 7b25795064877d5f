#pragma once

#include <functional>
#include <string>
#include <vector>

#include "agent/data/layouts/layout.h"
#include "agent/data/prepared.h"

namespace trainbench::data {

struct Sample {
  const Part* part;
  uint32_t index;
  // From 0, without gaps.
  int32_t label;
};

// The samples to decode.
struct Selection {
  std::vector<Sample> samples;
  // The first so many are for training, unless `cut`: then only their number counts, and the
  // content decides which they are.
  size_t train = 0;
  bool cut = false;
  std::vector<std::string> class_names;
  std::vector<std::string> warnings;
  // Those of the data set, and what the splits and the limit leave out.
  std::vector<LeftOut> left_out;
};

// Of the roles that a source has, the one to train on, then the one to test on; either may be
// lacking. A validation split serves only where there is no test split.
std::vector<Role> RolesInUse(const std::function<bool(Role)>& has);

// Where a source has one split, so many of its samples train, and the rest test.
size_t TrainingShare(size_t count);
std::string OneSplitWarning(const std::string& source);

// For samples beside a training split that are in no split themselves.
LeftOut OutsideSplits(uint64_t count);
LeftOut BeyondLimit(uint64_t count);

// Settles splits, classes and the subset without decoding anything. Throws InputError.
Selection Select(const Dataset& dataset, const Recipe& recipe, const std::string& location);

}  // namespace trainbench::data
