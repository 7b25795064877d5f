#pragma once

#include <string>
#include <vector>

#include "common/rpc/program.h"
#include "coordinator/cli/client.h"
#include "coordinator/slurm/script.h"

// Campaigns on Slurm jobs:
//
//   SubmitWithJobs(client, place, options, request);
//   Follow(client, request.id());              // Also polls Slurm, and says why jobs wait.
//   *second.mutable_jobs() = request.jobs();   // All or some, before their agents leave idle.
//   client.Submit(second);
//   Follow(client, second.id());
//   ReleaseJobs(client, request.id());
namespace trainbench::cli {

struct SlurmOptions {
  // As the user wrote them.
  std::vector<std::string> partitions;
  std::string nodelist;
  std::string cpus;
  std::string mem;
  std::string time;
  std::string idle;
  std::vector<std::string> sbatch;
  bool no_data_check = false;

  // One exclusive job for each node, instead of one for each partition and GPU type.
  bool each_node = false;
  // For a command that has more work for the jobs than its first campaign: how many times as much,
  // and how long agents wait for it unless the user has said.
  double work_factor = 1;
  uint32_t default_idle_s = 15;

  // --slurm, the options that shape jobs, and with `each_node` also --nodelist.
  void Declare(Options command);
  void DeclareShape(Options command);

  // Whether jobs are asked for. Throws InputError if they are only shaped.
  bool Given() const;
  // `partitions`, split at commas.
  std::vector<std::string> PartitionNames() const;
};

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

// Submits a request without --slurm: to the home's pool if it has one, and otherwise as
// Client::Submit does, with a warning if that would compute on a login node.
void SubmitWithoutJobs(Client& client, v1::CampaignRequest& request);

// Ends the jobs that were submitted for the campaign, unless an open campaign still uses them, and
// waits a little for them to leave the queue. A failure is only a warning.
void ReleaseJobs(Client& client, const std::string& campaign_id);

// Names on standard error the partitions and GPUs that the campaign asked for and did not measure,
// as far as no failed case does.
void PrintUnmeasured(Client& client, const std::string& campaign_id);

// The steps of SubmitWithJobs, for a pool. PlanJobs names on standard error what it leaves out.
std::vector<slurm::JobShape> PlanJobs(const Place& place, const SlurmOptions& options,
                                      const slurm::Needs& needs);
std::string BatchScripts(const Place& place, const std::vector<slurm::JobShape>& shapes,
                         slurm::Purpose purpose);
std::vector<SubmittedJob> SubmitJobs(const Place& place, const std::vector<slurm::JobShape>& shapes,
                                     slurm::Purpose purpose);

}  // namespace trainbench::cli
