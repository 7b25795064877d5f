#pragma once

#include "coordinator/server/agent_registry.h"
#include "coordinator/server/campaign_queue.h"

namespace trainbench::server {

// Follows each run from its start until all its agents have released it: stores what they report,
// and gives the campaign queue the verdict.
class RunTracker {
 public:
  using Runs = std::map<std::string, scheduler::ActiveRun>;

  // From now on only the tracker may change `runs`.
  RunTracker(Context& context, Runs& runs, AgentRegistry& agents, CampaignQueue& queue)
      : context_(context), runs_(runs), agents_(agents), queue_(queue) {}

  void Start(scheduler::ActiveRun run, double now);
  // Stores the event. It affects its run only if that is still the agent's.
  void Apply(const std::string& incarnation, const v1::RunEvent& event, double now);
  // Takes an agent out of its run, which gets `verdict` unless that agent's ranks had ended.
  void Abandon(const scheduler::Agent& agent, const scheduler::Verdict& verdict, double now);
  void Cancel(const std::string& campaign_id, const scheduler::Verdict& verdict);
  // Judges the runs that have waited for the cause of a failure. Waits stood still for `paused_s`.
  void Tick(double now, double paused_s);

  // Returns what an agent that has a run must do for it now.
  v1::Assignment AssignmentOf(const scheduler::Agent& agent) const;

 private:
  void Interpret(scheduler::ActiveRun& run, size_t index, const v1::RunEvent& event, double now);
  void CheckPrepared(scheduler::ActiveRun& run, size_t index, const v1::Prepared& prepared,
                     double now);
  void CheckModules(scheduler::ActiveRun& run, uint32_t rank, const std::string& modules_hash,
                    double now);
  void Judge(scheduler::ActiveRun& run, double now);
  void Conclude(scheduler::ActiveRun& run, const scheduler::Verdict& verdict, double now);
  // Destroys the run if this was its last participant.
  void Release(scheduler::ActiveRun& run, size_t index);
  void NotifyAgents(const scheduler::ActiveRun& run);

  Context& context_;
  Runs& runs_;
  AgentRegistry& agents_;
  CampaignQueue& queue_;
};

}  // namespace trainbench::server
