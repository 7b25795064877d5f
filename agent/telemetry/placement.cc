#include "agent/telemetry/placement.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "common/base/error.h"
#include "common/base/text.h"

namespace trainbench::telemetry {
namespace {

// Hands out cores one by one, each time the best that is left for that rank.
class CoreAllocator {
 public:
  // The first `gpus` ranks each have the node's GPU of their number.
  CoreAllocator(const Topology& topology, const std::vector<Core>& cores, const v1::Node& node,
                int ranks, int gpus)
      : cores_(cores), taken_(cores.size()) {
    std::map<int, double> room;
    for (const Core& core : cores) ++room[core.numa_node];
    for (int rank = 0; rank < ranks; ++rank) {
      Preference& preference =
          preferences_.emplace_back(Preference{.near = std::vector<bool>(cores.size())});
      std::set<int> near_nodes;
      for (size_t i = 0; i < cores.size() && rank < gpus; ++i) {
        preference.near[i] = topology.IsNear(cores[i], node.gpus(rank).pci_address());
        if (preference.near[i]) near_nodes.insert(cores[i].numa_node);
      }
      preference.numa_node = std::ranges::max_element(room, {}, [&](const auto& entry) {
                               return std::pair(near_nodes.contains(entry.first), entry.second);
                             })->first;
      room[preference.numa_node] -= 1.0 * cores.size() / ranks;
    }
  }

  const Core& Take(int rank) {
    const Preference& preference = preferences_[rank];
    const auto cost = [&](size_t i) {
      return std::tuple(bool{taken_[i]}, cores_[i].slow, !preference.near[i],
                        cores_[i].numa_node != preference.numa_node, cores_[i].numa_node);
    };
    size_t best = 0;
    for (size_t i = 1; i < cores_.size(); ++i) best = cost(i) < cost(best) ? i : best;
    taken_[best] = true;
    return cores_[best];
  }

 private:
  struct Preference {
    std::vector<bool> near;
    int numa_node = 0;
  };

  const std::vector<Core>& cores_;
  std::vector<bool> taken_;
  std::vector<Preference> preferences_;
};

using CoreList = std::vector<const Core*>;

size_t HardwareThreads(const CoreList& owned) {
  size_t count = 0;
  for (const Core* core : owned) count += core->cpus.size();
  return count;
}

// Ranks take turns if the cores differ, so that all get one mix. Otherwise each rank takes its
// cores at once, which keeps them side by side and so under one cache.
std::vector<CoreList> Distribute(CoreAllocator& allocator, int ranks, size_t most_each,
                                 bool in_turns, const Demand& demand) {
  std::vector<CoreList> shares(ranks);
  for (size_t turn = 0; turn < most_each * ranks; ++turn) {
    const int rank = static_cast<int>(in_turns ? turn % ranks : turn / most_each);
    const size_t has = demand.smt ? HardwareThreads(shares[rank]) : shares[rank].size();
    if (std::cmp_less(has, demand.threads)) shares[rank].push_back(&allocator.Take(rank));
  }
  return shares;
}

// Returns each core's first hardware thread, then each one's second, and so on.
std::vector<uint32_t> ThreadsInTurn(const CoreList& owned) {
  std::vector<uint32_t> cpus;
  for (size_t turn = 0; cpus.size() < HardwareThreads(owned); ++turn) {
    for (const Core* core : owned) {
      if (turn < core->cpus.size()) cpus.push_back(core->cpus[turn]);
    }
  }
  return cpus;
}

}  // namespace

std::vector<Placement> PlaceRanks(const v1::Node& node, const Demand& demand) {
  const int ranks = demand.ranks;
  if (node.cpus().empty() || ranks < 1) throw Error("a run needs a rank and a CPU", "");
  if (demand.gpus && ranks > node.gpus_size()) {
    throw Error(
        Concat(ranks, " ranks need a GPU each, but ", node.host(), " has ", node.gpus_size()),
        "lower --ranks-per-node");
  }
  const Topology topology(demand.gpus);
  const std::vector<Core> cores = topology.CoresOf({node.cpus().begin(), node.cpus().end()});
  const int owners = std::min<int>(ranks, cores.size());
  CoreAllocator allocator(topology, cores, node, owners, demand.gpus ? owners : 0);
  const std::vector<CoreList> shares = Distribute(allocator, owners, cores.size() / owners,
                                                  std::ranges::any_of(cores, &Core::slow), demand);

  std::vector<Placement> placements(ranks);
  std::set<uint32_t> used;
  for (int rank = 0; rank < ranks; ++rank) {
    Placement& place = placements[rank];
    const CoreList& owned = shares[rank % owners];
    place.cpus = ThreadsInTurn(owned);
    // Ranks that outnumber the cores share one, by its hardware threads.
    const size_t sharers = ranks / owners + (rank % owners < ranks % owners ? 1 : 0);
    std::ranges::rotate(place.cpus, place.cpus.begin() + (rank / owners) % std::ssize(place.cpus));
    place.cpus.resize(
        std::clamp<size_t>(place.cpus.size() / sharers, 1, std::max(1, demand.threads)));
    std::ranges::sort(place.cpus);
    used.insert(place.cpus.begin(), place.cpus.end());
    place.slow_cores = std::ranges::count_if(owned, &Core::slow);
    if (demand.gpus) place.gpu_uuid = node.gpus(rank).uuid();
  }
  for (int rank = 0; rank < owners; ++rank) {
    std::vector<uint32_t>& siblings = placements[rank].siblings;
    for (const Core* core : shares[rank]) {
      siblings.insert(siblings.end(), core->cpus.begin(), core->cpus.end());
      siblings.insert(siblings.end(), core->forbidden.begin(), core->forbidden.end());
    }
    std::erase_if(siblings, [&](uint32_t cpu) { return used.contains(cpu); });
    std::ranges::sort(siblings);
  }
  return placements;
}

std::vector<Core> ChooseCores(const Topology& topology, const std::vector<Core>& cores,
                              const v1::Node& node, size_t count) {
  const int ranks = std::max(1, node.gpus_size());
  CoreAllocator allocator(topology, cores, node, ranks, node.gpus_size());
  std::vector<Core> chosen;
  while (chosen.size() < std::min(count, cores.size())) {
    chosen.push_back(allocator.Take(static_cast<int>(chosen.size()) % ranks));
  }
  return chosen;
}

}  // namespace trainbench::telemetry
