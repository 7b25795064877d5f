#include "coordinator/client/slurm/kinds.h"

#include <algorithm>
#include <cctype>
#include <map>

#include "common/base/ranges.h"
#include "common/base/text.h"

namespace trainbench::slurm {
namespace {

// Reads up to the bracket that closes the expression, and takes that off `text` too.
bool Evaluate(const std::set<std::string>& features, std::string_view& text) {
  bool result = true;
  for (bool either = false; !text.empty();) {
    const char first = text.front();
    const size_t length = std::min(text.find_first_of("&,|()[]"), text.size());
    const std::string name(Trim(text.substr(0, length)));
    text.remove_prefix(std::max<size_t>(length, 1));
    if (first == ')' || first == ']') break;
    if (first == '&' || first == ',' || first == '|') either = first == '|';
    const bool opens = first == '(' || first == '[';
    if (!opens && name.empty()) continue;
    const bool value = opens                   ? Evaluate(features, text)
                       : name.starts_with('!') ? !features.contains(name.substr(1))
                                               : features.contains(name);
    result = either ? result || value : result && value;
  }
  return result;
}

// Sites also use features to say where a node stands, which would make a kind of every rack.
bool IsPlace(const std::string& feature, const Node& node) {
  const std::string name = Lowercase(feature);
  const auto is_numbered = [&](const std::string& place) {
    return name.starts_with(place) && name.size() > place.size() &&
           std::isalpha(static_cast<unsigned char>(name[place.size()])) == 0;
  };
  return feature == node.name ||
         std::ranges::any_of(Words{"rack", "row", "chassis", "switch", "leaf", "island", "pod"},
                             is_numbered);
}

std::set<std::string> HardwareFeatures(const Node& node) {
  return Filtered(node.features, [&](const std::string& one) { return !IsPlace(one, node); });
}

}  // namespace

bool Satisfies(const std::set<std::string>& features, std::string_view constraint) {
  return constraint.find('*') != std::string_view::npos || Evaluate(features, constraint);
}

std::string KindCriteria::KeyOf(const Node& node) const {
  std::string key = Concat(node.cpus, ' ', node.cpus_per_core, ' ', node.threads_per_core);
  if (features) key += ' ' + Join(HardwareFeatures(node), ",");
  for (const auto& [type, count] : node.gpus) key += gpus ? Concat(' ', type, ':', count) : "";
  return key;
}

std::vector<Nodes> KindCriteria::Group(const Nodes& nodes) const {
  std::vector<Nodes> kinds;
  std::map<std::string, size_t> index;
  for (const Node& node : nodes) {
    const auto [entry, is_new] = index.emplace(KeyOf(node), kinds.size());
    if (is_new) kinds.emplace_back();
    kinds[entry->second].push_back(node);
  }
  return kinds;
}

std::vector<Nodes> KindCriteria::GroupForJobs(const Nodes& nodes, size_t size) {
  for (const bool by_features : {true, false}) {
    features = by_features;
    std::vector<Nodes> kinds = Group(nodes);
    if (std::ranges::any_of(kinds, [&](const Nodes& kind) { return kind.size() >= size; }))
      return kinds;
  }
  features = true;
  return {nodes};
}

Pin PinOf(const Nodes& kind, Nodes others, bool by_features) {
  const auto lacking = [](const Nodes& nodes, const std::string& feature) {
    return std::ranges::count_if(
        nodes, [&](const Node& node) { return !node.features.contains(feature); });
  };
  std::set<std::string> shared = HardwareFeatures(kind.front());
  std::erase_if(shared, [&](const std::string& one) { return lacking(kind, one) > 0; });
  Pin pin;
  while (by_features && !shared.empty()) {
    const std::string best =
        std::ranges::max(shared, {}, [&](const std::string& one) { return lacking(others, one); });
    if (std::erase_if(others, [&](const Node& node) { return !node.features.contains(best); }) == 0)
      break;
    pin.features.push_back(best);
  }
  for (const Node& node : others) pin.excluded.push_back(node.name);
  return pin;
}

}  // namespace trainbench::slurm
