#pragma once

#include "coordinator/client/slurm/plans.h"

// The jobs of `run --on each` and `run --nodelist`. These pure functions throw InputError.
namespace trainbench::slurm {

// Plans jobs that cover all of `nodes`. Each job has as many nodes as the largest run, all of one
// kind where that can be. It has the whole of them, unless the settings give a number of CPUs.
// `accepts` is as for PlanNodeJobs.
Plan PlanEveryNode(const Nodes& nodes, const Needs& needs, const SiteFile& site,
                   const std::function<bool(const JobShape&)>& accepts);

}  // namespace trainbench::slurm
