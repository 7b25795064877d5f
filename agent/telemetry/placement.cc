#include "agent/telemetry/placement.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "common/base/error.h"
#include "common/base/text.h"
#include "trainbench/v1/node.pb.h"

namespace trainbench::telemetry {
namespace {

// Hands out cores one by one, each time the best that is left for that rank.
class Dealer {
 public:
  // The first `gpus` ranks each have the node's GPU of their number.
  Dealer(const Topology& topology, const std::vector<Core>& cores, const v1::Node& node, int ranks,
         int gpus)
      : cores_(cores), taken_(cores.size()) {
    std::map<int, double> room;
    for (const Core& core : cores) ++room[core.numa_node];
    for (int rank = 0; rank < ranks; ++rank) {
      Home& home = homes_.emplace_back(Home{.near = std::vector<bool>(cores.size())});
      std::set<int> near_nodes;
      for (size_t i = 0; i < cores.size() && rank < gpus; ++i) {
        home.near[i] = topology.IsNear(cores[i], node.gpus(rank).pci_address());
        if (home.near[i]) near_nodes.insert(cores[i].numa_node);
      }
      home.numa_node = std::ranges::max_element(room, {}, [&](const auto& entry) {
                         return std::pair(near_nodes.contains(entry.first), entry.second);
                       })->first;
      room[home.numa_node] -= 1.0 * cores.size() / ranks;
    }
  }

  const Core& Take(int rank) {
    const Home& home = homes_[rank];
    const auto cost = [&](size_t i) {
      return std::tuple(bool{taken_[i]}, cores_[i].slow, !home.near[i],
                        cores_[i].numa_node != home.numa_node, cores_[i].numa_node);
    };
    size_t best = 0;
    for (size_t i = 1; i < cores_.size(); ++i) best = cost(i) < cost(best) ? i : best;
    taken_[best] = true;
    return cores_[best];
  }

 private:
  struct Home {
    std::vector<bool> near;
    int numa_node = 0;
  };

  const std::vector<Core>& cores_;
  std::vector<bool> taken_;
  std::vector<Home> homes_;
};

using Hand = std::vector<const Core*>;

size_t HardwareThreads(const Hand& hand) {
  size_t count = 0;
  for (const Core* core : hand) count += core->cpus.size();
  return count;
}

// In turns if the kinds differ, so that all ranks get a like mix. Otherwise each rank takes its
// cores at once, which keeps them side by side and so under one cache.
std::vector<Hand> Deal(Dealer& dealer, int ranks, size_t most_each, bool in_turns,
                       const Demand& demand) {
  std::vector<Hand> hands(ranks);
  for (size_t turn = 0; turn < most_each * ranks; ++turn) {
    const int rank = static_cast<int>(in_turns ? turn % ranks : turn / most_each);
    const size_t has = demand.smt ? HardwareThreads(hands[rank]) : hands[rank].size();
    if (std::cmp_less(has, demand.threads)) hands[rank].push_back(&dealer.Take(rank));
  }
  return hands;
}

// Each core's first hardware thread, then each one's second, and so on.
std::vector<uint32_t> ThreadsInTurn(const Hand& hand) {
  std::vector<uint32_t> cpus;
  for (size_t turn = 0; cpus.size() < HardwareThreads(hand); ++turn) {
    for (const Core* core : hand) {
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
  const int dealt = std::min<int>(ranks, cores.size());
  Dealer dealer(topology, cores, node, dealt, demand.gpus ? dealt : 0);
  const std::vector<Hand> hands =
      Deal(dealer, dealt, cores.size() / dealt, std::ranges::any_of(cores, &Core::slow), demand);

  std::vector<Placement> placements(ranks);
  std::set<uint32_t> used;
  for (int rank = 0; rank < ranks; ++rank) {
    Placement& place = placements[rank];
    const Hand& hand = hands[rank % dealt];
    place.cpus = ThreadsInTurn(hand);
    // Ranks that outnumber the cores share one, by its hardware threads.
    const size_t sharers = ranks / dealt + (rank % dealt < ranks % dealt ? 1 : 0);
    std::ranges::rotate(place.cpus, place.cpus.begin() + (rank / dealt) % std::ssize(place.cpus));
    place.cpus.resize(
        std::clamp<size_t>(place.cpus.size() / sharers, 1, std::max(1, demand.threads)));
    std::ranges::sort(place.cpus);
    used.insert(place.cpus.begin(), place.cpus.end());
    place.slow_cores = std::ranges::count_if(hand, &Core::slow);
    if (demand.gpus) place.gpu_uuid = node.gpus(rank).uuid();
  }
  for (int rank = 0; rank < dealt; ++rank) {
    std::vector<uint32_t>& siblings = placements[rank].siblings;
    for (const Core* core : hands[rank]) {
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
  Dealer dealer(topology, cores, node, ranks, node.gpus_size());
  std::vector<Core> chosen;
  while (chosen.size() < std::min(count, cores.size())) {
    chosen.push_back(dealer.Take(static_cast<int>(chosen.size()) % ranks));
  }
  return chosen;
}

}  // namespace trainbench::telemetry
