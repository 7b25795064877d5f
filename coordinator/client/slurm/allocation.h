#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "common/base/files.h"
#include "coordinator/client/slurm/script.h"

// The user's own job, inside which a command was given: after salloc, in a batch script, or by
// srun.
namespace trainbench::slurm {

struct Allocation {
  std::string job_id;
  std::string partition;
  std::string constraint;
  // The nodes that the command should measure.
  std::string node_list;
  uint32_t nodes = 1;
  std::map<std::string, uint32_t> gpus;  // On each node, by type.
  JobFacts facts;
  // This process has all that the command should measure, so an agent can simply be its child.
  bool is_here = false;
};

// Nothing outside a job, or on its node if Slurm cannot be asked. Throws Error if the job's nodes
// are elsewhere and cannot be used.
std::optional<Allocation> SurroundingAllocation();

// Agents on all nodes of an allocation, which outlive this process until they are idle. An
// allocation has one such step at a time, so that each command's runs get its own environment.
class Step {
 public:
  // Waits until no earlier step is left, and calls `waiting` first if there is one. Throws Error.
  Step(Allocation allocation, Paths paths, const std::function<void()>& waiting);

  void Start(const JobSettings& settings);

 private:
  Allocation allocation_;
  Paths paths_;
  Descriptor log_;
};

// Whether the job has had a Step, and has none now.
bool StepHasEnded(const std::filesystem::path& home, const std::string& job_id);

// Ends the job's Step, if it has one, and waits a little for that. The job goes on.
void EndStep(const std::filesystem::path& home, const std::string& job_id);

}  // namespace trainbench::slurm
