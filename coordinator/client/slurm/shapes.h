#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <string>

#include "coordinator/client/slurm/nodes.h"
#include "coordinator/client/slurm/site_file.h"

// How large a job is. These are pure functions, which throw InputError.
namespace trainbench::slurm {

inline constexpr uint32_t kAll = UINT32_MAX;

// What the work needs of each job.
struct Needs {
  // These are the numbers of nodes that its runs take.
  std::set<uint32_t> node_counts = {1};
  // It takes so many on each node that has GPUs, or kAll.
  uint32_t gpus = 0;
  // Nothing can be measured without GPUs.
  bool only_gpus = false;
  // These are the largest numbers that were asked for on one node.
  uint32_t cores = 0;
  uint32_t hardware_threads = 0;
  // Some of the work takes as many cores as there are.
  bool all_cores = true;
  // Returns the need on a node with so many GPUs, which is infinite if the work may take all.
  std::function<double(uint32_t gpus)> memory_mib = [](uint32_t) { return 0; };
  // This counts only the runs whose length is given in seconds.
  double longest_run_s = 0;
  // Guesses how long all the work takes on such a job.
  std::function<double(uint32_t cores, uint32_t gpus)> seconds = [](uint32_t, uint32_t) {
    return 0;
  };
  // The work ran on these nodes before, by partition, and returns to them where it can.
  std::map<std::string, std::set<std::string>> former_nodes;
};

struct JobShape {
  std::string partition;
  std::string gpu_type;  // It is empty without GPUs.
  uint32_t nodes = 1;
  uint32_t gpus = 0;  // Each node has so many.
  // If set, the job has these nodes, joined by commas, and all of them if `exclusive`.
  std::string node;
  bool exclusive = false;
  // A planned job always has its cpus and minutes set.
  JobSettings settings;
  // This host list has the partition's other kinds of node that the constraint would admit.
  std::string exclude;

  // The memory is our guess, and the job could have had more.
  bool memory_is_estimated = false;
  // So many of its CPUs make one core.
  uint32_t cpus_per_core = 1;
  // The largest of its nodes offers so many CPUs to jobs.
  uint32_t node_cpus = 0;
  // So many nodes are of its kind, and each can give a job at least this memory.
  uint32_t kind_nodes = 0;
  double kind_memory_mib = 0;

  // Returns a name such as "gpu:a100" or "cpu (genoa)".
  std::string Label() const;
  // Returns words such as "1 node with 16 CPUs, 1 GPU, 87.9 GiB, for up to 0:10:00".
  std::string Describe() const;
};

// kAnyGpu counts all types.
uint32_t GpuCount(const GpuCounts& gpus, const std::string& type = kAnyGpu);

// Returns whether the node has the CPUs that the work or the user asks for.
bool HasEnoughCpus(const Node& node, const JobSettings& settings, const Needs& needs);

// Fills in the CPUs, memory and time that the user has left open, so that `nodes` can start it.
JobShape Sized(JobShape job, Nodes nodes, const Needs& needs);

// Returns a job that has all that the partition gives of the node.
JobShape WholeNode(const Node& node, const JobSettings& settings, const Needs& needs);

}  // namespace trainbench::slurm
