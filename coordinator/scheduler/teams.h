#pragma once

#include <algorithm>
#include <vector>

namespace trainbench::scheduler {

// Cuts the items into teams of that size, or into none if they are too few. The last team overlaps
// the one before it if some items would be left over.
template <typename Item>
std::vector<std::vector<Item>> Teams(const std::vector<Item>& items, size_t size) {
  std::vector<std::vector<Item>> teams;
  for (size_t first = 0; size <= items.size() && first < items.size(); first += size) {
    const auto start = items.begin() + std::min(first, items.size() - size);
    teams.emplace_back(start, start + size);
  }
  return teams;
}

}  // namespace trainbench::scheduler
