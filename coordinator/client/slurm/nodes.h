#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "coordinator/client/slurm/notation.h"
#include "coordinator/client/slurm/site_file.h"

// The cluster's nodes, as far as jobs can have them. These functions throw Error in Slurm's words.
namespace trainbench::slurm {

// A node that is in several partitions is listed for each.
struct Node {
  std::string name;
  std::string partition;
  // Both leave out what the site keeps for the system.
  uint32_t cpus = 0;
  uint64_t memory_mib = 0;
  GpuCounts gpus;
  // It is not down, drained, reserved or the like.
  bool usable = true;
  // These are the partition's limits.
  std::optional<uint32_t> most_cpus;
  std::optional<uint32_t> most_minutes;
  std::optional<uint64_t> most_memory_mib;
  std::optional<uint64_t> most_memory_per_cpu_mib;
  // Slurm's CPUs are hardware threads on some sites, and cores on others.
  uint32_t cpus_per_core = 1;
  uint32_t threads_per_core = 1;
  std::set<std::string> features;
  // It would be usable but for a reservation.
  bool reserved = false;
  // The user's --nodelist, --exclude and --reservation allow it.
  bool wanted = true;

  bool in_default_partition = false;
  bool partition_is_up = true;
  // The partition is neither hidden nor for other groups.
  bool partition_is_offered = true;
};

using Nodes = std::vector<Node>;

// Returns the nodes of a host list, or all for "".
Nodes ReadNodes(const std::string& host_list = "");

// Returns all nodes, as a user with these settings can have them.
Nodes ReadNodesFor(const SiteFile& site);

// Returns the names in a host list such as "gpu[01-04]".
std::vector<std::string> ExpandHostList(const std::string& list);

}  // namespace trainbench::slurm
