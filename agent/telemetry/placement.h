#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "agent/telemetry/topology.h"
#include "trainbench/v1/node.pb.h"

namespace trainbench::telemetry {

struct Placement {
  std::vector<uint32_t> cpus;      // Each thread has one. They ascend by the system's numbers.
  std::string gpu_uuid;            // It is empty for a rank without a GPU.
  std::vector<uint32_t> siblings;  // These hardware threads of its cores belong to no rank.
  uint32_t slow_cores = 0;
};

struct Demand {
  int ranks = 1;
  int threads = 1;   // Each rank has this many.
  bool smt = false;  // A thread takes a hardware thread, and not a whole core.
  bool gpus = false;
};

// Gives each rank its own GPU, if it wants one, and CPUs for its threads, or its fair share if that
// is less. They lie near its GPU, or else within one NUMA node. Fast cores go first, and evenly to
// all ranks. Threads that outnumber the cores take siblings, and ranks share CPUs only when they
// outnumber those too. Throws Error if the node has too few GPUs.
std::vector<Placement> PlaceRanks(const v1::Node& node, const Demand& demand);

// Returns the best `count` of the cores for work on all of the node's GPUs.
std::vector<Core> ChooseCores(const Topology& topology, const std::vector<Core>& cores,
                              const v1::Node& node, size_t count);

}  // namespace trainbench::telemetry
