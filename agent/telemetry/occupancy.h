// Whether others use a GPU. A GPU that is shared gives each process only a part of its time.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "agent/telemetry/system.h"
#include "trainbench/v1/node.pb.h"

namespace trainbench::telemetry {

struct GpuChoice {
  // With the chosen GPUs first, in the order of the ranks.
  v1::Node node;
  // If too few are free: which are in use, and by whom.
  std::string problem;
  // Of processes that hold a chosen GPU, and compute nothing.
  std::vector<std::string> warnings;
};

// Each of the first `ranks` GPUs, or in its place one of the same model that fewer others hold.
// It blocks for some milliseconds. A GPU whose processes NVML cannot list counts as free.
GpuChoice ChooseGpus(const System& system, const v1::Node& node, int ranks);

// Notices processes other than this one's descendants that compute on a GPU beside a run.
class GpuWatch {
 public:
  // Create it before the run opens the GPU.
  GpuWatch(System system, std::string uuid);

  // Who does so now; empty if nobody is seen to.
  std::string Intruders() const;

 private:
  System system_;
  std::string uuid_;
  std::set<uint32_t> earlier_;
};

}  // namespace trainbench::telemetry
