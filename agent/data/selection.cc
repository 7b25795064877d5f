#include "agent/data/selection.h"

#include <algorithm>
#include <set>

#include "agent/data/understanding.h"
#include "common/base/error.h"
#include "common/base/random.h"
#include "common/base/text.h"

namespace trainbench::data {
namespace {

constexpr size_t kTrainingPercent = 70;

std::vector<const Part*> PartsInUse(const Dataset& dataset) {
  const auto has = [&](Role role) {
    return dataset.parts.contains(role) && !dataset.parts.at(role).labels.empty();
  };
  std::vector<const Part*> parts;
  for (const Role role : RolesInUse(has)) parts.push_back(&dataset.parts.at(role));
  return parts;
}

// A subset is drawn from the samples in order of class, which most layouts agree on.
void AddSamples(const Part& part, const std::vector<int64_t>& classes, size_t count,
                const Random& random, std::vector<Sample>& chosen) {
  std::vector<Sample> all;
  all.reserve(part.labels.size());
  for (uint32_t i = 0; i < part.labels.size(); ++i) {
    all.push_back({&part, i,
                   static_cast<int32_t>(std::ranges::lower_bound(classes, part.labels[i]) -
                                        classes.begin())});
  }
  if (count < all.size()) {
    std::ranges::stable_sort(all, {}, &Sample::label);
    const std::vector<int64_t> order = random.Permutation(std::ssize(all));
    for (size_t i = 0; i < count; ++i) chosen.push_back(all[order[i]]);
  } else {
    chosen.insert(chosen.end(), all.begin(), all.end());
  }
}

}  // namespace

std::vector<Role> RolesInUse(const std::function<bool(Role)>& has) {
  std::vector<Role> roles = {has(Role::kTrain) ? Role::kTrain : Role::kUnnamed,
                             has(Role::kTest) ? Role::kTest : Role::kValidation};
  std::erase_if(roles, std::not_fn(has));
  return roles;
}

size_t TrainingShare(size_t count) { return (count * kTrainingPercent + 50) / 100; }

std::string OneSplitWarning(const std::string& source) {
  return source + " has only one labelled split, so 30 % of it is set aside for testing";
}

LeftOut OutsideSplits(uint64_t count) {
  return {count, Counted(count, "labelled sample") + " beside the training split, but in no split",
          "put 'train', 'val' or 'test' into the name of their file or folder"};
}

LeftOut BeyondLimit(uint64_t count) { return {count, Counted(count, "sample") + " by --limit"}; }

Selection Select(const Dataset& dataset, const Recipe& recipe, const std::string& location) {
  const std::vector<const Part*> parts = PartsInUse(dataset);
  std::vector<LeftOut> left_out = dataset.left_out;
  for (const auto& [role, part] : dataset.parts) {
    const size_t count = part.labels.size();
    if (count == 0 || std::ranges::count(parts, &part) > 0) continue;
    left_out.push_back(role == Role::kValidation ? UnusedValidation(count) : OutsideSplits(count));
  }
  Words warnings = AccountFor(left_out, location, recipe.skip_bad);
  warnings.insert(warnings.end(), dataset.warnings.begin(), dataset.warnings.end());
  std::set<int64_t> distinct;
  for (const Part* part : parts) distinct.insert(part->labels.begin(), part->labels.end());
  const std::vector<int64_t> classes(distinct.begin(), distinct.end());
  if (classes.size() < 2) {
    throw InputError(
        location + (classes.empty() ? " holds no labelled images" : " holds only one class"),
        "training needs two classes or more; check the labels");
  }
  if (classes.front() < 0) {
    throw InputError(Concat(location, " holds the label ", classes.front()),
                     "number the classes from 0");
  }

  Selection selection{.cut = parts.size() == 1, .warnings = warnings, .left_out = left_out};
  for (const int64_t label : classes) {
    selection.class_names.push_back(label < std::ssize(dataset.class_names)
                                        ? dataset.class_names[label]
                                        : std::to_string(label));
  }
  if (classes.back() != std::ssize(classes) - 1) {
    selection.warnings.push_back(Concat("only ", classes.size(), " of the labels from 0 to ",
                                        classes.back(),
                                        " occur, so the classes are numbered again without gaps"));
  }
  const auto limited = [&](size_t count) {
    return recipe.limit == 0 ? count : std::min<size_t>(count, recipe.limit);
  };
  const size_t count = parts[0]->labels.size();
  const size_t train = selection.cut ? TrainingShare(count) : count;
  selection.train = limited(train);
  AddSamples(*parts[0], classes, selection.train + limited(count - train),
             Random(recipe.seed, Stream::kSubset, 0), selection.samples);
  if (!selection.cut) {
    AddSamples(*parts[1], classes, limited(parts[1]->labels.size()),
               Random(recipe.seed, Stream::kSubset, 1), selection.samples);
  }
  const size_t all = count + (selection.cut ? 0 : parts[1]->labels.size());
  if (all > selection.samples.size())
    selection.left_out.push_back(BeyondLimit(all - selection.samples.size()));
  return selection;
}

}  // namespace trainbench::data
