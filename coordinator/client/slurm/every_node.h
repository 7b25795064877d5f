#pragma once

#include "coordinator/client/slurm/plans.h"

// The jobs of `run --on each` and `run --nodelist`. These pure functions throw InputError.
namespace trainbench::slurm {

// Plans jobs that cover all of `nodes`. Each job has as many nodes as the largest run, all of one
// kind where that can be. It has the whole of them, unless the settings give a number of CPUs.
// `accepts` is as for PlanNodeJobs.
Plan PlanEveryNode(const Nodes& nodes, const Needs& needs, const SiteFile& site,
                   const std::function<bool(const JobShape&)>& accepts);

// Cuts at least `size` items into teams of that size. The last team overlaps the one before it if
// some items would be left over.
template <typename Item>
std::vector<std::vector<Item>> Teams(const std::vector<Item>& items, size_t size) {
  std::vector<std::vector<Item>> teams;
  for (size_t first = 0; first < items.size(); first += size) {
    const auto start = items.begin() + std::min(first, items.size() - size);
    teams.emplace_back(start, start + size);
  }
  return teams;
}

}  // namespace trainbench::slurm
