#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "coordinator/client/slurm/nodes.h"
#include "coordinator/client/slurm/site_file.h"

// How large a job is. Pure functions, which throw InputError.
namespace trainbench::slurm {

inline constexpr uint32_t kAll = UINT32_MAX;

// What the work needs of each job.
struct Needs {
  // Of each of its runs.
  std::set<uint32_t> node_counts = {1};
  // On each node that has GPUs; may be kAll.
  uint32_t gpus = 0;
  // Nothing can be measured without GPUs.
  bool only_gpus = false;
  // The most on one node that were asked for by number.
  uint32_t cores = 0;
  uint32_t hardware_threads = 0;
  // Some of the work takes as many cores as there are.
  bool all_cores = true;
  // On each node of a job with so many GPUs. It is infinite for work that may take all there is.
  std::function<double(uint32_t gpus)> memory_mib = [](uint32_t) { return 0; };
  // The longest measured part that was asked for in seconds.
  double longest_run_s = 0;
  // A guess at how long all of it takes on such a job.
  std::function<double(uint32_t cores, uint32_t gpus)> seconds = [](uint32_t, uint32_t) {
    return 0;
  };
};

struct JobShape {
  std::string partition;
  std::string gpu_type;  // Empty without GPUs.
  uint32_t nodes = 1;
  uint32_t gpus = 0;  // On each node.
  // If set, the job has this node, and all of it if `exclusive`.
  std::string node;
  bool exclusive = false;
  // With cpus and minutes always set.
  JobSettings settings;
  // A host list of the partition's other kinds of node, as far as the constraint admits them.
  std::string exclude;

  // The memory is our guess, and the job could have had more.
  bool memory_is_estimated = false;
  // How many of its CPUs make one core.
  uint32_t cpus_per_core = 1;
  // The most CPUs that one of its nodes offers to jobs.
  uint32_t node_cpus = 0;

  // "gpu:a100", "cpu (genoa)".
  std::string Label() const;
  // "1 node with 16 CPUs, 1 GPU, 87.9 GiB, for up to 0:10:00".
  std::string Describe() const;
};

// Of that type; kAnyGpu counts all.
uint32_t GpuCount(const Node& node, const std::string& type);

// Whether the node has the CPUs that the work or the user asks for.
bool HasEnoughCpus(const Node& node, const JobSettings& settings, const Needs& needs);

// Fills in the CPUs, memory and time that the user has left open, so that `nodes` can start it.
JobShape Sized(JobShape job, Nodes nodes, const Needs& needs);

// A job that has all that the partition gives of the node.
JobShape WholeNode(const Node& node, const JobSettings& settings, const Needs& needs);

}  // namespace trainbench::slurm
