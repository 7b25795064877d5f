#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "agent/telemetry/topology.h"

namespace trainbench::v1 {
class Node;
}

namespace trainbench::telemetry {

struct Placement {
  // One for each thread. Ascending, by the system's numbers.
  std::vector<uint32_t> cpus;
  // Empty for a rank without a GPU.
  std::string gpu_uuid;
  // The other hardware threads of its cores, which no rank has.
  std::vector<uint32_t> siblings;
  uint32_t slow_cores = 0;
};

struct Demand {
  int ranks = 1;
  // For each rank.
  int threads = 1;
  // A thread takes a hardware thread, and not a whole core.
  bool smt = false;
  bool gpus = false;
};

// Gives each rank its own GPU, if it wants one, and CPUs for its threads, or its fair share if that
// is less. They lie near its GPU, or else within one NUMA node. Fast cores go first, and evenly to
// all ranks. Threads that outnumber the cores take siblings, and ranks share CPUs only when they
// outnumber those too. Throws Error if the node has too few GPUs.
std::vector<Placement> PlaceRanks(const v1::Node& node, const Demand& demand);

// The best `count` of the cores for work on all of the node's GPUs.
std::vector<Core> ChooseCores(const Topology& topology, const std::vector<Core>& cores,
                              const v1::Node& node, size_t count);

}  // namespace trainbench::telemetry
