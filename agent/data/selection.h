#pragma once

#include <functional>
#include <string>
#include <vector>

#include "agent/data/layouts/layout.h"
#include "agent/data/prepared.h"

namespace trainbench::data {

struct Sample {
  const LabelledImages* split;
  uint32_t index;
  // The classes are numbered from 0, without gaps.
  int32_t label;
};

struct Selection {
  std::vector<Sample> samples;
  // The first so many samples are for training. With `cut`, only their number counts, and the
  // content decides which they are.
  size_t train = 0;
  bool cut = false;
  std::vector<std::string> class_names;
  std::vector<std::string> warnings;
  // This adds what the splits and the limit leave out to what the data set does.
  std::vector<LeftOut> left_out;
};

// Returns the role to train on and then the one to test on, as far as the source has them. A
// validation split serves only where there is no test split.
std::vector<Role> RolesInUse(const std::function<bool(Role)>& has);

// Returns how many samples train where a source has only one split. The rest test.
size_t TrainingShare(size_t count);
std::string OneSplitWarning(const std::string& source);

// Reports samples beside a training split that are in no split themselves.
LeftOut OutsideSplits(uint64_t count);
LeftOut BeyondLimit(uint64_t count);

// Chooses splits, classes and the subset without decoding anything. Throws InputError.
Selection Select(const Dataset& dataset, const Recipe& recipe, const std::string& location);

// Throws InputError, which counts them, if samples are left out that the user may want used. With
// `skip_bad` it returns warnings instead.
Words RefuseOrWarn(const std::vector<LeftOut>& left_out, const std::string& source, bool skip_bad);

// Returns one sentence on how the source was read, and on what was left out.
std::string Understanding(const Prepared& prepared, const std::string& labelling,
                          const std::vector<LeftOut>& left_out);

}  // namespace trainbench::data
