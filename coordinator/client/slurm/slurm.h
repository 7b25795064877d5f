#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/base/files.h"
#include "common/base/text.h"
#include "coordinator/client/connection/client.h"
#include "coordinator/client/slurm/options.h"
#include "coordinator/client/slurm/prices.h"

namespace trainbench::slurm {

// The user's own job, inside which a command runs: after salloc, in a batch script, or under srun.
struct Allocation {
  v1::SlurmJob job;
  // The nodes that the command should measure, as a host list.
  std::string node_list;
  // These environment variables tell an agent what Slurm gave the job.
  std::map<std::string, std::string> variables;
  // This process has all that the command should measure, so the agent can be its child.
  bool is_here = false;
};

// One kind of node that jobs can have.
struct Offer {
  // They ask for this kind alone.
  SlurmOptions options;
  // It has no id, and has all usable nodes of the kind.
  v1::SlurmJob job;
  uint64_t memory_bytes = 0;  // It is 0 where Slurm does not count memory.
};

// One line of `trainbench doctor`.
struct Finding {
  const char* status;
  std::string finding;
  std::string remedy;
};

// All that commands do with Slurm; the folder's other headers are private to it. It keeps no state
// about jobs, so an instance may be made for a single call. Only one thread may use the class.
// Methods throw InputError for bad options and refused jobs, and Error if Slurm does not answer.
class Slurm {
 public:
  class Watcher;

  // `client` must outlive this object.
  explicit Slurm(cli::Client& client) : place_(client.GetPlace()), client_(&client) {}
  // Opens the home's results only if a method needs them.
  explicit Slurm(cli::Place place) : place_(std::move(place)) {}
  Slurm(const Slurm&) = delete;
  Slurm& operator=(const Slurm&) = delete;

  // Campaigns. A request must be completed, and gains the jobs that it waits for.

  // Checks the data, submits the jobs that the request needs, and queues it. A failure leaves no
  // job behind. Every node gets a job if the request has `--on each` or the options name nodes.
  // With options.each_node, it returns the job of each node.
  std::map<std::string, v1::SlurmJob> SubmitWithJobs(const SlurmOptions& options,
                                                     v1::CampaignRequest& request);
  // Makes the request measure each node of options.nodelist. If those are the user's own
  // allocation, or agents outside Slurm, it selects them in the request and clears the option.
  void ResolveNodelist(SlurmOptions& options, v1::CampaignRequest& request) const;
  // Returns the scripts that SubmitWithJobs would submit.
  std::string BatchScripts(const SlurmOptions& options, const v1::CampaignRequest& request) const;
  // Returns whether one of those jobs would have the nodes of the largest case. It prints nothing.
  bool HasNodesFor(const SlurmOptions& options, const v1::CampaignRequest& request) const;
  // Returns the kinds of node that SubmitWithJobs would ask for.
  std::vector<Offer> Offers(const SlurmOptions& options, const v1::CampaignRequest& request) const;
  // Queues the request for the nodes of `allocation`, or else for the home's pool, or else as
  // Client::Submit does. It warns if that would compute on a login node.
  void SubmitWithoutJobs(const SlurmOptions& options, const std::optional<Allocation>& allocation,
                         v1::CampaignRequest& request);
  // For --like: takes the jobs out of an earlier request, and lets `options` ask for the same ones
  // as far as the user has not chosen otherwise.
  static void InheritJobs(v1::CampaignRequest& earlier, SlurmOptions& options);
  // Ends the campaign's jobs that no open campaign uses, and waits briefly for that. In the user's
  // own allocation only the agents end. A failure is only a warning.
  void Release(const std::string& campaign_id);
  // Returns a sentence for each job of the campaign that was given GPUs and could use none, and
  // for the nodes that it was to measure one by one and that got no job.
  Words Unmeasured(const std::string& campaign_id);
  // Prints those sentences on standard error, and names the jobs that are late or have a problem.
  void PrintUnmeasured(const std::string& campaign_id);
  // Tells the home of jobs that ended while nobody watched, unless Slurm was asked a moment ago.
  // It waits only a few seconds and never throws, so every command can call it.
  void CatchUp();

  // The pool, whose jobs serve later campaigns.

  std::vector<v1::SlurmJob> StartPool(const SlurmOptions& options) const;
  std::string PoolScripts(const SlurmOptions& options) const;
  // Lists the home's jobs, and other jobs that bring it agents.
  Table Status();
  // Ends these of the home's jobs, or all if none is named, and returns their ids. Unless `now`,
  // it lets their runs finish first.
  Words EndJobs(const Words& ids, bool now);

  // The cluster and its nodes.

  // Returns whether sbatch and a cluster's configuration are here, without asking a controller.
  static bool IsSetUp();
  // Returns whether Slurm's commands reach the cluster that was stored under this name.
  static bool IsReachable(const std::string& cluster);
  static bool IsInsideJob();
  // Returns nothing outside a job, with --connect, or on the job's node if Slurm cannot be asked.
  std::optional<Allocation> SurroundingAllocation() const;
  // Returns it only if it holds all nodes of the host list, which may be empty. Jobs of their own
  // would then wait for the very nodes that the user holds.
  std::optional<Allocation> AllocationHolding(const std::string& nodelist) const;
  // Reads --nodelist where there is no Slurm, and it names agents. Throws InputError for a range.
  static Words AgentNames(const std::string& nodelist);
  // Returns the variables of the surrounding job if this is one of its nodes.
  static std::map<std::string, std::string> VariablesOfThisJob();
  // These convert between names and a list such as "gpu[01-04]". Only expanding needs Slurm.
  static std::string HostList(const Words& names);
  static Words ExpandHostList(const std::string& list);
  // Returns the nodes that options.each_node asks for, including those that cannot get a job.
  std::set<std::string> SelectedNodes(const SlurmOptions& options) const;
  // Throws InputError if the cluster has no partition of that name.
  static void RequirePartition(const std::string& name);
  // Returns the reason of each node that is drained, or is being drained.
  static std::map<std::string, std::string> DrainedNodes();
  static void DrainNode(const std::string& node, std::string reason);
  // Asks whether each partition would take the jobs of `run`.
  std::vector<Finding> Examine() const;
  // Says which site files are in force, and whether the results that they name can be read.
  std::vector<Finding> ExamineSite() const;
  Prices ReadPrices() const;
  // Returns the export that the site file names, if any. Throws InputError if it is not there.
  std::optional<cli::Place> SiteResults() const;

 private:
  std::filesystem::path Home() const { return HomeDirectory(place_.home); }
  cli::Client& Results();

  cli::Place place_;
  std::optional<cli::Client> own_client_;
  cli::Client* client_ = nullptr;
};

// Follows the jobs of one campaign, with one call to Slurm for all of them, at growing intervals.
class Slurm::Watcher {
 public:
  Watcher(cli::Client& client, std::string campaign_id);

  // Returns lines about what has changed since the last call.
  Words News();
  // Sleeps a few seconds, or until a signal, if no job runs yet. This spares the login node.
  void SleepWhilePending() const;

 private:
  Words Poll();

  cli::Client& client_;
  std::string campaign_id_;
  bool has_jobs_;
  bool all_pending_ = false;
  double longest_interval_s_ = 0;
  double interval_s_ = 1;
  double due_at_ = 0;
  std::map<std::string, std::string> last_news_;  // The key is a job's id, or "" for a warning.
};

}  // namespace trainbench::slurm
