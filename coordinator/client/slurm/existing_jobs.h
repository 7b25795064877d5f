#pragma once

#include <optional>

#include "coordinator/client/connection/client.h"
#include "coordinator/client/slurm/allocation.h"
#include "coordinator/client/slurm/options.h"

// Campaigns on jobs that are there already: the user's own allocation, or the home's pool.
namespace trainbench::cli {

// The job in which the command was given, unless it names a coordinator with --connect.
std::optional<slurm::Allocation> AllocationOf(const Place& place);

// Submits a request without --slurm: to the nodes of the allocation if there is one, else to the
// home's pool, and otherwise as Client::Submit does, with a warning if that would compute on a
// login node. The request gains the jobs that it waits for.
void SubmitWithoutJobs(Client& client, const Place& place, const SlurmOptions& options,
                       const std::optional<slurm::Allocation>& allocation,
                       v1::CampaignRequest& request);

}  // namespace trainbench::cli
