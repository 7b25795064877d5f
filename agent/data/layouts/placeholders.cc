#include "agent/data/layouts/placeholders.h"

#include <algorithm>

namespace trainbench::data {

std::set<std::string> MarksAmong(const std::set<std::string>& labels) {
  std::set<std::string> marks;
  Words negative;
  size_t numbers = 0;
  for (const std::string& label : labels) {
    const auto number = ParseNumber<int64_t>(label);
    if (number) ++numbers;
    if (number.value_or(0) < 0) negative.push_back(label);
  }
  for (const std::string& label : labels) {
    const std::string plain = Lowercase(label);
    // Among words, "none" is a class such as that of parts without a defect. Python writes "None".
    const bool weak = IsOneOf(plain, {"none", "na", "nil", "missing", "-", "."});
    if (label == "None" || (weak && numbers > 1 && numbers + 2 >= labels.size()) ||
        IsOneOf(plain, {"?", "??", "???", "--", "<na>", "n.a.", "\\n", "unknown", "undefined",
                        "unlabeled", "unlabelled", "tbd"}) ||
        (label == "-" && !labels.contains("+"))) {
      marks.insert(label);
    }
  }
  const bool signs = labels.size() - marks.size() == 2 && labels.contains("1");
  if (negative.size() == 1 && !signs) marks.insert(negative[0]);
  return marks;
}

std::optional<LeftOut> PlaceholderSplit(Role role, uint64_t count, const std::string& label,
                                        const LayoutSpec& spec) {
  constexpr uint64_t kLeastImages = 3;
  if (count < kLeastImages || spec.Keeps(label)) return std::nullopt;
  return LeftOut{count,
                 Concat(Counted(count, role == Role::kTest ? "test image" : "validation image"),
                        " that all have the label '", label, "', which looks like a placeholder"),
                 "give them their labels, or pass --layout keep=" + label + " if it is right"};
}

void LeaveOutPlaceholders(Dataset& dataset, const LayoutSpec& spec) {
  for (const Role role : {Role::kTest, Role::kValidation}) {
    const auto split = dataset.splits.find(role);
    if (split == dataset.splits.end() || split->second.labels.empty()) continue;
    const std::vector<int64_t>& labels = split->second.labels;
    if (std::ranges::count(labels, labels[0]) < std::ssize(labels)) return;
    const Words& names = dataset.class_names;
    const auto left_out = PlaceholderSplit(
        role, labels.size(), names.empty() ? std::to_string(labels[0]) : names[labels[0]], spec);
    if (!left_out) return;
    dataset.left_out.push_back(*left_out);
    dataset.splits.erase(split);
  }
}

}  // namespace trainbench::data
