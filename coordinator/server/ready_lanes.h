#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "coordinator/scheduler/first_fit.h"

namespace trainbench::server {

struct ReadyLane {
  scheduler::Campaign* campaign = nullptr;
  scheduler::Lane* lane = nullptr;

  const scheduler::Case& NextCase() const {
    return campaign->cases[lane->queue.front().case_index];
  }
};

// The lanes whose next run could start, grouped by what that run needs. Only the front of a group
// can get agents, so the cost of scheduling does not grow with the length of the queue.
class ReadyLanes {
 public:
  // Call it after each change of the lane.
  void Update(scheduler::Campaign& campaign, scheduler::Lane& lane) {
    Forget(lane);
    if (lane.running || lane.queue.empty()) return;
    const scheduler::Run& next = lane.queue.front();
    const std::string need = scheduler::NeedKey(campaign.cases[next.case_index]);
    groups_[need][next.row] = unseen_[next.row] = {&campaign, &lane};
    places_[&lane] = {need, next.row};
  }

  void Forget(const scheduler::Lane& lane) {
    const auto place = places_.extract(&lane);
    if (!place) return;
    const auto& [need, row] = place.mapped();
    unseen_.erase(row);
    groups_.at(need).erase(row);
    if (groups_.at(need).empty()) groups_.erase(need);
  }

  // Returns the first `depth` lanes of each group, and those never returned before, oldest first.
  std::vector<ReadyLane> Due(size_t depth) {
    ByAge due = std::exchange(unseen_, {});
    for (const auto& [need, group] : groups_) {
      due.insert(group.begin(), std::next(group.begin(), std::min(depth, group.size())));
    }
    std::vector<ReadyLane> entries;
    entries.reserve(due.size());
    for (const auto& [row, entry] : due) entries.push_back(entry);
    return entries;
  }

 private:
  using ByAge = std::map<int64_t, ReadyLane>;

  std::unordered_map<std::string, ByAge> groups_;
  std::unordered_map<const scheduler::Lane*, std::pair<std::string, int64_t>> places_;
  ByAge unseen_;
};

}  // namespace trainbench::server
