#pragma once

#include "coordinator/client/analysis/contract.h"
#include "coordinator/client/slurm/slurm.h"

namespace trainbench::check {

// Follows a campaign until it ends, and then returns true, or until `stop` says so or on Ctrl-C.
using Follower = std::function<bool(const std::string& campaign_id,
                                    const std::function<bool(const v1::WatchResponse&)>& stop)>;

// Gives a check's campaigns their nodes: a Slurm job for each, the user's own allocation, or the
// agents that are up. When it is destroyed, none of its campaigns or jobs is left.
class Runner {
 public:
  // `end_at` is the deadline by MonotonicSeconds, and may be infinite.
  Runner(cli::Client& client, slurm::SlurmOptions options, double end_at, Follower follow);
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  ~Runner();

  bool SubmitsJobs() const { return on_slurm_; }
  bool UsesSlurm() const { return on_slurm_ || allocation_; }
  // It is empty unless agents are chosen by name.
  const Words& Named() const { return named_; }
  const slurm::SlurmOptions& JobOptions() const { return options_; }
  // Returns the nodes that were asked for, or none if whichever agents are up will do.
  const std::set<std::string>& AskedFor() const { return asked_for_; }
  // Throws InputError if --nodelist names an agent that has never joined, since a verdict on it
  // would stay in the home as that of a node. Without a service, it can tell only after the first
  // campaign.
  void RefuseUnknownAgents();
  // Lengthens the jobs by so many times the first campaign.
  void ExpectMoreWork(double factor) { options_.work_factor += factor; }

  // Runs the first campaign, on all nodes, and returns its id.
  std::string MeasureAll(v1::CampaignRequest request);
  // Runs a later one on these nodes, until `until` at most. Returns "" if it could not start.
  std::string Measure(v1::CampaignRequest request, const std::set<std::string>& nodes,
                      double until);
  // Returns the time at which this share of what is left will have passed.
  double AfterShare(double share) const;
  // Returns why no further campaign should start, or "".
  std::string WhyStopped() const;
  const Words& Campaigns() const { return campaigns_; }

  std::set<std::string> NodesUp();
  // Returns the nodes whose agent took part in the first campaign or has not left.
  std::vector<analysis::CheckedNode> Nodes();
  std::string WhyAbsent(const std::string& node) const;

 private:
  void Submit(v1::CampaignRequest& request, const std::set<std::string>& nodes);
  void Follow(const v1::CampaignRequest& request,
              const std::function<bool(const v1::WatchResponse&)>& stop);
  bool IsChosen(const store::AgentRow& agent) const;

  cli::Client& client_;
  slurm::SlurmOptions options_;
  double end_at_;
  Follower follow_;
  bool on_slurm_ = false;
  Words named_;
  std::set<std::string> asked_for_;
  // These are the user's own job and, once agents run in it, its entry in a request.
  std::optional<slurm::Allocation> allocation_;
  std::optional<v1::SlurmJob> allocation_job_;
  Words campaigns_;
  Words with_new_jobs_;
  std::string open_campaign_;
  std::map<std::string, v1::SlurmJob> jobs_;  // It has the latest job of each node.
};

}  // namespace trainbench::check
