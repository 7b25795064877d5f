#pragma once

#include <string>
#include <vector>

#include "coordinator/client/connection/client.h"
#include "coordinator/client/slurm/options.h"
#include "coordinator/client/slurm/script.h"

// Campaigns on Slurm jobs:
//
//   SubmitWithJobs(client, place, options, request);
//   Follow(client, request.id());              // Also polls Slurm, and says why jobs wait.
//   *second.mutable_jobs() = request.jobs();   // All or some, before their agents leave idle.
//   client.Submit(second);
//   Follow(client, second.id());
//   ReleaseJobs(client, request.id());
namespace trainbench::cli {

// Throws InputError for --connect.
void RequireOwnHome(const Place& place);

struct SubmittedJob {
  v1::SlurmJob job;
  slurm::JobShape shape;  // With each_node, `shape.node` names its node.
};

// Checks the data and the space, submits the jobs that the completed request needs, puts them into
// it, and queues it. If anything fails, it leaves no job behind.
std::vector<SubmittedJob> SubmitWithJobs(Client& client, const Place& place,
                                         const SlurmOptions& options, v1::CampaignRequest& request);

// For --dry-run: the batch scripts of those jobs.
std::string BatchScripts(const Place& place, const SlurmOptions& options,
                         const v1::CampaignRequest& request);

// Ends the jobs that were submitted for the campaign, unless an open campaign still uses them, and
// waits a little for them to leave the queue. Of the user's own allocation, only the agents end. A
// failure is only a warning.
void ReleaseJobs(Client& client, const std::string& campaign_id);

// Names on standard error the partitions and GPUs that the campaign asked for and did not measure,
// as far as no failed case does.
void PrintUnmeasured(Client& client, const std::string& campaign_id);

// The same as sentences, for the GPUs that Slurm gave the campaign and that it could not use.
std::vector<std::string> UnmeasuredGpus(Client& client, const std::string& campaign_id);

// site.yaml, with what the SBATCH_ variables add.
slurm::SiteFile SiteOf(const Place& place);

// Also makes the folder of the logs, which sbatch would not.
slurm::Paths PathsOf(const Place& place);

// How a campaign names a job of this cluster.
v1::SlurmJob JobOf(const std::string& id, const slurm::JobShape& shape);

// The steps of SubmitWithJobs, for a pool. PlanJobs names on standard error what it leaves out.
std::vector<slurm::JobShape> PlanJobs(const Place& place, const SlurmOptions& options,
                                      const slurm::Needs& needs);
std::string BatchScripts(const Place& place, const std::vector<slurm::JobShape>& shapes,
                         slurm::Purpose purpose);
std::vector<SubmittedJob> SubmitJobs(const Place& place, const std::vector<slurm::JobShape>& shapes,
                                     slurm::Purpose purpose);

}  // namespace trainbench::cli
