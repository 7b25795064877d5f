#pragma once

#include <functional>
#include <string>
#include <vector>

#include "coordinator/client/slurm/shapes.h"

// Which jobs to ask for. These pure functions throw InputError.
namespace trainbench::slurm {

struct Plan {
  // There is at least one.
  std::vector<JobShape> jobs;
  // These sentences say what gets no job, and why.
  std::vector<std::string> left_out;
};

// Plans a job for each kind of node in each "PARTITION" or "PARTITION:GPU_TYPE".
Plan PlanPartitionJobs(const std::vector<std::string>& partitions, const Nodes& cluster,
                       const Needs& needs, const SiteFile& site);

// Returns the nodes that are in one of `partitions` and among `names`, and that the settings admit.
// An empty list admits all.
Nodes SelectNodes(const std::vector<std::string>& partitions, const std::vector<std::string>& names,
                  const Nodes& cluster, const SiteFile& site);

// Plans a job for each of these nodes. Where there is a choice of partitions, `accepts` is asked,
// once for each of them, whether Slurm would take such a job.
Plan PlanNodeJobs(const Nodes& nodes, const Needs& needs, const SiteFile& site,
                  const std::function<bool(const JobShape&)>& accepts);

}  // namespace trainbench::slurm
