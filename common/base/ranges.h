// These make containers of ranges, which the standard's views cannot do before C++23.
#pragma once

#include <functional>
#include <vector>

namespace trainbench {

// Returns what `function`, which may be a member, gives for each of the items.
template <typename Range, typename Function>
auto Mapped(const Range& items, const Function& function) {
  std::vector<std::decay_t<decltype(std::invoke(function, *items.begin()))>> results;
  results.reserve(items.size());
  for (const auto& item : items) results.push_back(std::invoke(function, item));
  return results;
}

template <typename Container, typename Test>
Container Filtered(Container items, const Test& keep) {
  erase_if(items, [&](const auto& item) { return !std::invoke(keep, item); });
  return items;
}

template <typename Item>
std::vector<Item> Both(std::vector<Item> first, const std::vector<Item>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

template <typename Map>
auto KeysOf(const Map& map) {
  return Mapped(map, &Map::value_type::first);
}

}  // namespace trainbench
