// Finds the kinds of node for which a plan is made.
#pragma once

#include "coordinator/client/plan/question.h"
#include "coordinator/client/slurm/slurm.h"

namespace trainbench::plan {

// One kind of node, with the device that a plan uses on it.
struct Hardware {
  std::string kind;  // It is empty until a job has shown it.
  run::Device device = run::Device::kCpu;
  uint32_t nodes = 1;  // So many can run at once.
  uint32_t gpus = 0;
  // These are of one node and of one GPU, and 0 if unknown.
  uint64_t host_bytes = 0, gpu_bytes = 0;

  // These bring a run there.
  std::string on;
  std::optional<slurm::Offer> offer;
  // Measurements are reused while it stays the same.
  std::string key;

  bool operator==(const Hardware& other) const { return key == other.key; }
};

// Runs a request of one tiny case there, unless it has run before, and returns that case's agent.
using Survey = std::function<v1::Hello(const Hardware&, const v1::RunSpec&)>;

// Returns what `run` would use for the setting. Without --device it takes GPUs where there are any.
// Throws InputError if there is nothing.
std::vector<Hardware> FindHardware(cli::Client& client, const scheduler::Setting& setting,
                                   const slurm::SlurmOptions& options, const Survey& survey);

// Does the same for agents that are known.
std::vector<Hardware> HardwareOf(const std::vector<v1::Hello>& hellos, scheduler::Setting setting);

}  // namespace trainbench::plan
