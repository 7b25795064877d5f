#pragma once

#include <filesystem>

#include "coordinator/client/slurm/shapes.h"
#include "trainbench/v1/campaign.pb.h"

// What a completed request needs before it is worth a place in Slurm's queue.
namespace trainbench::slurm {

// The time that it estimates is for `work_factor` times the request's work.
Needs NeedsOf(const v1::CampaignRequest& request, double work_factor);

// Throws InputError if a rank on each of the job's GPUs cannot be laid out as the request asks.
void CheckLayouts(const v1::CampaignRequest& request, const std::vector<JobShape>& jobs);

// Downloads the named data sets, since compute nodes are often offline, and checks that all data
// can be read and fits into the cache. It decodes nothing. Throws InputError or Error.
void CheckData(const v1::CampaignRequest& request, const std::filesystem::path& cache);

}  // namespace trainbench::slurm
