#pragma once

#include "coordinator/server/context.h"
#include "coordinator/server/ready_lanes.h"

namespace trainbench::server {

// Keeps the open campaigns, with their cases and queued runs. Most calls only note what has
// happened, so that one Advance() can plan for many of them.
class CampaignQueue {
 public:
  using Campaigns = std::map<std::string, scheduler::Campaign>;

  // From now on only the queue may change `campaigns`.
  CampaignQueue(Context& context, Campaigns& campaigns);

  // Returns once, by id, why this release refuses campaigns that another release stored.
  std::map<std::string, std::string> TakeRefused() { return std::exchange(refused_, {}); }

  void Submit(const v1::CampaignRequest& request);
  // Ends the queued runs of an open campaign, and closes it. Its active runs must have ended.
  void Cancel(const std::string& id, const scheduler::Verdict& verdict);
  void EndJob(const scheduler::JobKey& key, const std::string& detail);
  void AgentsChanged();
  void AgentReleased(const scheduler::ActiveRun& run) { needs_rounds_.insert(run.campaign_id); }
  // Notices runs that have waited too long for an agent. Waits stood still for `paused_s`.
  void Tick(double now, double paused_s);

  const scheduler::Case& CaseOf(const scheduler::ActiveRun& run) const;
  // Returns the run's case, which keeps the first work hash that it is given, and its origin.
  const scheduler::Case& PinWork(const scheduler::ActiveRun& run, const std::string& hash,
                                 const std::string& origin);
  // Stores how the run ended, and frees its lane for the next one.
  void Finish(const scheduler::ActiveRun& run, const scheduler::Verdict& verdict, double now);

  struct Dispatch {
    std::vector<scheduler::ActiveRun> started;
    std::set<const scheduler::Agent*> wanted;  // Work that has not started needs these agents.
  };
  // Adds cases and rounds, closes complete campaigns, and gives queued runs their agents.
  Dispatch Advance(const scheduler::AgentList& agents, double now);
  bool CanAdvance() const { return review_all_ || !needs_cases_.empty() || !needs_rounds_.empty(); }

 private:
  void AddCases(scheduler::Campaign& campaign, const scheduler::AgentList& agents);
  void AddRounds(scheduler::Campaign& campaign);
  scheduler::Run QueueRun(scheduler::Campaign& campaign, size_t case_index, uint32_t round);
  scheduler::ActiveRun Start(const ReadyLane& ready, const scheduler::AgentList& agents);
  void Wait(const ReadyLane& ready, run::Reason reason, double now);
  void EndRun(scheduler::Campaign& campaign, const scheduler::Run& run,
              const scheduler::Verdict& verdict);
  void Close(const scheduler::Campaign& campaign, scheduler::CampaignState state);
  void AddReservedAgents(const scheduler::AgentList& agents, Dispatch& dispatch) const;

  Context& context_;
  Campaigns& campaigns_;
  ReadyLanes ready_;
  std::set<std::string> with_jobs_;  // The campaigns that have Slurm jobs.
  std::map<std::string, std::string> refused_;

  // Planning takes time in proportion to a campaign, so only these campaigns are planned again.
  std::set<std::string> needs_cases_;
  std::set<std::string> needs_rounds_;
  // Runs far back in the queue may have a new reason to wait, or to give up.
  bool review_all_ = false;
  std::optional<double> next_deadline_;
};

}  // namespace trainbench::server
