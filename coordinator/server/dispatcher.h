#pragma once

#include "common/base/error.h"
#include "coordinator/server/run_tracker.h"
#include "trainbench/v1/control.pb.h"

namespace trainbench::server {

// The coordinator without its network. It passes what happens to the agent registry, the campaign
// queue and the run tracker. `now` is monotonic seconds. It is not thread-safe.
//
// Nothing may be promised to anyone until Commit() has returned. An InputError changes nothing.
// After any other exception, call Reload().
class Dispatcher {
 public:
  Dispatcher(store::Store& store, std::filesystem::path home, Timeouts timeouts, double now);
  Dispatcher(const Dispatcher&) = delete;

  // Forgets what was not committed. Every agent counts as disconnected, with a fresh lease.
  void Reload(double now);

  // Returns false while it is unclear whether the name's holder lives; the agent must ask again.
  bool Join(const v1::Hello& hello, double now);
  // Returns false if the agent is not up, so that it must join again.
  bool Hear(const std::string& incarnation, const v1::SessionRequest& request, double now);
  void Disconnect(const std::string& incarnation) { agents_->Disconnect(incarnation); }
  // Takes in the events that agents left in the home.
  void PickUpSpools(double now);

  // Returns whether the request is new, and the agent that its command started has not joined yet.
  bool LacksAgentOf(const v1::CampaignRequest& request) const;
  // Submitting the same request again does nothing.
  void Submit(const v1::CampaignRequest& request) { queue_->Submit(request); }
  // Returns false if the campaign has ended already.
  bool Cancel(const std::string& campaign_id);
  void EndJob(const v1::JobEnded& ended, double now);
  void Merge(store::Merger& merger) { context_.store.Merge(merger); }

  // Expires leases and other waits. Call it often: a long gap is taken for a pause of the
  // coordinator itself, which is no agent's fault.
  void Tick(double now);

  // Plans campaigns, starts runs, and commits.
  Changes Commit(double now);

  // Returns what the agent must do as of the last commit, or nothing if it is not up.
  std::optional<v1::SessionResponse> Orders(const std::string& incarnation) const;
  // Throws InputError for an unknown campaign.
  v1::WatchResponse Progress(const std::string& campaign_id) const;
  const scheduler::State& State() const { return state_; }

 private:
  void Receive(const std::string& incarnation, const auto& events, double now);
  void Remove(const std::string& incarnation, scheduler::AgentState state,
              const scheduler::Verdict& verdict, double now);
  void Lose(const std::string& incarnation, const std::string& why, double now);
  void Stop(const std::string& campaign_id, const scheduler::Verdict& verdict);
  void RemoveUnusedSecrets() const;

  Context context_;
  scheduler::State state_;
  // Reload() makes these anew, so that they keep nothing of a failed transaction.
  std::optional<AgentRegistry> agents_;
  std::optional<CampaignQueue> queue_;
  std::optional<RunTracker> runs_;
  double last_tick_ = 0;
};

}  // namespace trainbench::server
