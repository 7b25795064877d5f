#pragma once

#include <functional>
#include <string>
#include <vector>

#include "coordinator/client/slurm/shapes.h"

// Which jobs to ask for. Pure functions, which throw InputError. `chosen` overrides the site file.
namespace trainbench::slurm {

struct Plan {
  // Never empty.
  std::vector<JobShape> jobs;
  // Sentences on what gets no job.
  std::vector<std::string> left_out;
};

// A job for each kind of node in each "PARTITION" or "PARTITION:GPU_TYPE".
Plan PlanPartitionJobs(const std::vector<std::string>& partitions, const Nodes& cluster,
                       const Needs& needs, const SiteFile& site, const JobSettings& chosen);

// The nodes that are in one of `partitions` and among `names`, and that the user's settings admit.
// An empty list admits all.
Nodes SelectNodes(const std::vector<std::string>& partitions, const std::vector<std::string>& names,
                  const Nodes& cluster, const SiteFile& site, const JobSettings& chosen);

// A job for each of these nodes. Where there is a choice of partitions, `accepts` is asked, once
// for each of them, whether Slurm would take such a job.
Plan PlanNodeJobs(const Nodes& nodes, const Needs& needs, const SiteFile& site,
                  const JobSettings& chosen, const std::function<bool(const JobShape&)>& accepts);

}  // namespace trainbench::slurm
