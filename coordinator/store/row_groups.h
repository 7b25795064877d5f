// Selects and groups rows without copying them. A test or a key is a function, or a field.
#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>

#include "coordinator/statistics/statistics.h"
#include "coordinator/store/rows.h"

namespace trainbench::store {

// The rows must outlive it.
template <typename Item>
using Refs = std::vector<const Item*>;
using CaseList = Refs<CaseRow>;
using RunList = Refs<RunRow>;

template <typename Item>
Refs<Item> RefsTo(const std::vector<Item>& items) {
  Refs<Item> refs(items.size());
  std::iota(refs.begin(), refs.end(), items.data());
  return refs;
}

template <typename Item, typename Test>
Refs<Item> Where(Refs<Item> items, const Test& test) {
  std::erase_if(items, [&](const Item* item) { return !std::invoke(test, *item); });
  return items;
}

template <typename Item, typename Field, typename Value>
Refs<Item> Where(const Refs<Item>& items, Field Item::* field, const Value& value) {
  return Where(items, [&](const Item& item) { return item.*field == value; });
}

template <typename Item, typename Key>
auto IndexBy(const Refs<Item>& items, const Key& key) {
  std::map<std::decay_t<std::invoke_result_t<Key, const Item&>>, Refs<Item>> index;
  for (const Item* item : items) index[std::invoke(key, *item)].push_back(item);
  return index;
}

// The groups are in the order in which each first appears.
template <typename Item, typename Key>
std::vector<Refs<Item>> GroupBy(const Refs<Item>& items, const Key& key) {
  std::vector<Refs<Item>> groups;
  std::map<std::decay_t<std::invoke_result_t<Key, const Item&>>, size_t> index;
  for (const Item* item : items) {
    const auto [entry, is_new] = index.emplace(std::invoke(key, *item), groups.size());
    if (is_new) groups.emplace_back();
    groups[entry->second].push_back(item);
  }
  return groups;
}

template <typename Item, typename Key>
bool AllEqual(const Refs<Item>& items, const Key& key) {
  return std::ranges::all_of(items, [&](const Item* item) {
    return std::invoke(key, *item) == std::invoke(key, *items.front());
  });
}

// These two leave out the rows that have no value.
template <typename Item>
std::vector<double> Numbers(const Refs<Item>& items, std::optional<double> Item::* field) {
  std::vector<double> numbers;
  for (const Item* item : Where(items, field)) numbers.push_back(*(item->*field));
  return numbers;
}
template <typename Item>
std::optional<double> Mean(const Refs<Item>& items, std::optional<double> Item::* field) {
  const std::vector<double> numbers = Numbers(items, field);
  if (numbers.empty()) return std::nullopt;
  return std::reduce(numbers.begin(), numbers.end()) / numbers.size();
}

// Returns the cases that have a throughput. The next three functions take only such cases.
CaseList Measured(const CaseList& cases);
const CaseRow& Fastest(const CaseList& cases);
analysis::LogSample SampleOf(const CaseRow& row);
// Returns how many times as fast as `other` a case is.
analysis::Estimate RateRatio(const CaseRow& row, const CaseRow& other);

using Axes = EnumSet<scheduler::Axis>;

const Cell& SettingOf(const CaseRow& row, scheduler::Axis axis);

// Returns a key that is equal for cases that differ in no setting but these, and that agree in
// `more`. So a new option keeps cases apart, without a change to any caller.
Row SettingsExcept(const CaseRow& row, Axes free, const Row& more = {});

// Groups the cases that differ in nothing but these settings. Nodes of one hardware kind count as
// alike, unless that would put two cases with the same settings into a group.
std::vector<CaseList> AlikeBut(const CaseList& cases, Axes free);

}  // namespace trainbench::store
