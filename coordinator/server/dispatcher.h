#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "common/base/error.h"
#include "coordinator/scheduler/first_fit.h"
#include "coordinator/scheduler/planner.h"
#include "coordinator/scheduler/state.h"
#include "coordinator/server/ready_lanes.h"
#include "coordinator/store/store.h"
#include "trainbench/v1/control.pb.h"

namespace trainbench::server {

struct Timeouts {
  // An agent that is silent for so long is lost, and a queued run waits as long for its return.
  double lease_s = 30;
  // How long the echo of a rank's failure waits for its cause.
  double echo_s = 3;
};

// The coordinator without its network: it applies what happens to the state and the store, and
// asks the scheduler's pure functions what to do. `now` is monotonic seconds. Not thread-safe.
//
// Nothing may be promised to anyone until Settle() has returned. An InputError changes nothing.
// After any other exception, call Reload().
class Dispatcher {
 public:
  Dispatcher(store::Store& store, std::filesystem::path home, Timeouts timeouts, double now);

  // Forgets what was not committed. Every agent counts as disconnected, with a fresh lease.
  void Reload(double now);

  // False while it is unclear whether the holder of that name lives; the agent must ask again.
  bool Join(const v1::Hello& hello, double now);
  // False if the agent is not up, so that it must join again.
  bool Hear(const std::string& incarnation, const v1::SessionRequest& request, double now);
  void Disconnect(const std::string& incarnation);
  // Takes in the events that agents left in the home.
  void PickUpSpools(double now);

  // Whether the request is new, and the agent that its command has started is not here yet.
  bool LacksAgentOf(const v1::CampaignRequest& request) const;
  void Submit(const v1::CampaignRequest& request);
  // False if the campaign has ended already.
  bool Cancel(const std::string& campaign_id);
  void EndJob(const v1::JobEnded& ended, double now);
  void Merge(store::Merger& merger) { store_.Merge(merger); }

  // Expires leases and other waits. Call it often: a long gap is taken for a pause of the
  // coordinator itself, which is no agent's fault.
  void Tick(double now);

  // For a client that stands in for a moment: no agent can join it, so it plans no case for them.
  void ServeNoAgents() { serves_agents_ = false; }

  struct Changes {
    std::set<std::string> agents;     // Whose orders may differ.
    std::set<std::string> campaigns;  // In which a run or the whole changed state.
    // The last stored event of each agent that is no longer up.
    std::map<std::string, uint64_t> removed;
  };
  // Grows campaigns, starts runs, and commits.
  Changes Settle(double now);

  // Nothing if the agent is not up.
  std::optional<v1::SessionResponse> Orders(const std::string& incarnation) const;
  // Throws InputError for an unknown campaign.
  v1::WatchResponse Progress(const std::string& campaign_id) const;
  const scheduler::State& State() const { return state_; }

 private:
  // dispatcher_agents.cc
  void Apply(scheduler::Agent& agent, const v1::RunEvent& event, double now);
  void ApplyToRun(scheduler::ActiveRun& run, size_t seat, const v1::RunEvent& event, double now);
  void CheckPrepared(scheduler::ActiveRun& run, size_t seat, const v1::RunEvent& event, double now);
  void Receive(const std::string& incarnation, const auto& events, double now);
  void PickUpSpool(const std::string& incarnation, double now);
  void PickUpLateSpool(const std::string& incarnation);
  void RecordLate(const std::string& incarnation, const v1::RunEvent& event);
  double HeartbeatSeconds() const { return std::min(2.0, timeouts_.lease_s / 6); }
  void Remove(const std::string& incarnation, const std::string& state,
              const scheduler::Verdict& verdict, double now);
  void Lose(const std::string& incarnation, const std::string& why, double now);
  void Release(scheduler::ActiveRun& run, size_t seat);
  void JudgeRun(scheduler::ActiveRun& run, double now);

  // dispatcher.cc
  void AddCases(scheduler::Campaign& campaign, const scheduler::AgentList& agents);
  void AddRounds(scheduler::Campaign& campaign);
  scheduler::Run QueueRun(scheduler::Campaign& campaign, size_t case_index, uint32_t round);
  void Schedule(const scheduler::AgentList& agents, double now);
  void MarkWanted(const scheduler::Plan& plan);
  void Start(scheduler::Campaign& campaign, scheduler::Lane& lane,
             const scheduler::AgentList& agents, double now);
  void Wait(scheduler::Campaign& campaign, scheduler::Lane& lane, scheduler::WaitReason reason,
            double now);
  void Conclude(scheduler::ActiveRun& run, const scheduler::Verdict& verdict, double now);
  void EndRun(scheduler::Campaign& campaign, const scheduler::Run& run,
              const scheduler::Verdict& verdict);
  void MarkJobEnded(const scheduler::JobKey& key, const std::string& detail);
  void Close(const scheduler::Campaign& campaign, const std::string& state);
  void TellCommandsAgent(const v1::CampaignRequest& request);
  void AgentsChanged();
  scheduler::AgentList SortedAgents() const;

  store::Store& store_;
  std::filesystem::path home_;
  Timeouts timeouts_;
  scheduler::State state_;
  bool serves_agents_ = true;
  double last_tick_ = 0;
  ReadyLanes ready_;
  std::set<std::string> with_jobs_;  // Campaigns, of which some may have ended.
  // When each incarnation first asked for a name that a connected agent holds.
  std::map<std::string, double> name_asked_at_;
  // Agents that have said hello, but not yet what happened while they were away.
  std::set<std::string> just_joined_;
  // How large each spool was when it was last read.
  std::map<std::string, uintmax_t> spool_sizes_;

  // What the next Settle() has to do.
  std::set<std::string> need_cases_;
  std::set<std::string> need_rounds_;
  bool need_schedule_ = false;
  bool need_fewer_secrets_ = false;
  bool need_all_reasons_ = false;  // Also of runs far back in the queue.
  std::optional<double> next_orphan_deadline_;
  std::set<std::string> spent_spools_;
  Changes changes_;
};

}  // namespace trainbench::server
