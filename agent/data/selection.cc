#include "agent/data/selection.h"

#include <algorithm>
#include <set>

#include "common/base/random.h"
#include "common/base/ranges.h"

namespace trainbench::data {
namespace {

constexpr size_t kTrainingPercent = 70;

std::vector<const LabelledImages*> SplitsInUse(const Dataset& dataset) {
  const auto has = [&](Role role) {
    return dataset.splits.contains(role) && !dataset.splits.at(role).labels.empty();
  };
  return Mapped(RolesInUse(has), [&](Role role) { return &dataset.splits.at(role); });
}

// A subset is drawn from the samples in order of class, which most layouts agree on.
void AddSamples(const LabelledImages& split, const std::vector<int64_t>& classes, size_t count,
                const Random& random, std::vector<Sample>& chosen) {
  std::vector<Sample> all;
  all.reserve(split.labels.size());
  for (uint32_t i = 0; i < split.labels.size(); ++i) {
    all.push_back({&split, i,
                   static_cast<int32_t>(std::ranges::lower_bound(classes, split.labels[i]) -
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
  const std::vector<const LabelledImages*> splits = SplitsInUse(dataset);
  std::vector<LeftOut> left_out = dataset.left_out;
  for (const auto& [role, split] : dataset.splits) {
    const size_t count = split.labels.size();
    if (count == 0 || std::ranges::count(splits, &split) > 0) continue;
    left_out.push_back(role == Role::kValidation ? UnusedValidation(count) : OutsideSplits(count));
  }
  Words warnings = RefuseOrWarn(left_out, location, recipe.skip_bad);
  warnings.insert(warnings.end(), dataset.warnings.begin(), dataset.warnings.end());
  std::set<int64_t> distinct;
  for (const LabelledImages* split : splits)
    distinct.insert(split->labels.begin(), split->labels.end());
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

  Selection selection{.cut = splits.size() == 1, .warnings = warnings, .left_out = left_out};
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
  const size_t count = splits[0]->labels.size();
  const size_t train = selection.cut ? TrainingShare(count) : count;
  selection.train = limited(train);
  AddSamples(*splits[0], classes, selection.train + limited(count - train),
             Random(recipe.seed, Stream::kSubset, 0), selection.samples);
  if (!selection.cut) {
    AddSamples(*splits[1], classes, limited(splits[1]->labels.size()),
               Random(recipe.seed, Stream::kSubset, 1), selection.samples);
  }
  const size_t all = count + (selection.cut ? 0 : splits[1]->labels.size());
  if (all > selection.samples.size())
    selection.left_out.push_back(BeyondLimit(all - selection.samples.size()));
  return selection;
}

Words RefuseOrWarn(const std::vector<LeftOut>& left_out, const std::string& source, bool skip_bad) {
  Words texts;
  Words remedies;
  for (const LeftOut& item : left_out) {
    if (item.remedy.empty()) continue;
    texts.push_back(skip_bad ? "skipped " + item.text : item.text);
    if (std::ranges::count(remedies, item.remedy) == 0) remedies.push_back(item.remedy);
  }
  if (skip_bad || texts.empty()) return texts;
  throw InputError(
      source + " has " + Join(texts, ", and "),
      Join(remedies, ", and ") + ", or leave them out with --layout ignore=NAME or --skip-bad");
}

std::string Understanding(const Prepared& prepared, const std::string& labelling,
                          const std::vector<LeftOut>& left_out) {
  std::string text = Concat("Read as ", prepared.layout, labelling.empty() ? "" : ", ", labelling,
                            ": ", prepared.train, " training and ", prepared.test, " test ");
  if (prepared.features > 0) {
    text += Concat("rows with ", prepared.features, " features and ", prepared.labels, " labels");
  } else {
    text +=
        Concat("images in ", prepared.Classes(), " classes (", Abridged(prepared.class_names), ")");
  }
  const Words texts = Mapped(left_out, &LeftOut::text);
  return text + (texts.empty() ? "" : "; left out " + Join(texts, ", and ")) + ".";
}

}  // namespace trainbench::data
