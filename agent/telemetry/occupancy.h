// Finds out whether others use a GPU, since a shared GPU gives a process only part of its time.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "agent/telemetry/system.h"

namespace trainbench::telemetry {

struct GpuChoice {
  v1::Node node;                      // The chosen GPUs come first, in the order of the ranks.
  std::string problem;                // If too few are free, it says who uses them.
  std::vector<std::string> warnings;  // They name idle processes that hold a chosen GPU.
};

// Chooses the first `ranks` GPUs, but replaces each by a less used one of the same model if it can.
// It blocks for some milliseconds. A GPU whose processes cannot be listed counts as free.
GpuChoice ChooseGpus(const System& system, const v1::Node& node, int ranks);

// Notices processes other than this one's descendants that compute on a GPU beside a run.
class GpuWatch {
 public:
  // Create it before the run opens the GPU.
  GpuWatch(System system, std::string uuid);

  // Names those that do so now, or returns an empty string.
  std::string Intruders() const;

 private:
  System system_;
  std::string uuid_;
  std::set<uint32_t> earlier_;
};

}  // namespace trainbench::telemetry
