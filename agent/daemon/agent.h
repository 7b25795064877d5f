#pragma once

#include "agent/daemon/session.h"

namespace trainbench::agent {

// Does what the coordinator's latest orders say, one run at a time. It leaves when it is told to,
// is idle or loses its coordinator, and then calls the platform's `exit`.
class Agent {
 public:
  // The life cycle, which only moves forward.
  enum class State {
    kServing,
    kDraining,       // It lets its run finish, and will then leave.
    kStoppingRun,    // It is leaving, and waits for its run's processes to end.
    kSayingGoodbye,  // It waits until its last events are stored, or its link ends.
    kGone,
  };

  // `config` and `platform` must outlive the agent.
  Agent(const Config& config, const v1::Hello& hello, const Platform& platform);

  // Stops the run and leaves. `interrupted` tells the coordinator that Slurm may restart the job.
  void Leave(const std::string& why, bool interrupted, const std::string& error = "");
  // Leaves once the run has ended.
  void Drain();
  State CurrentState() const { return state_; }

 private:
  void Tick();
  void OnOrders(const v1::SessionResponse& orders);
  void OnForgotten();
  void Reconcile();
  void OnRunEvent(v1::RunEvent event);
  void OnReleased(const v1::RunEvent& event);
  void Report(v1::RunEvent event, bool more_follows = false);
  void ContinueLeaving();

  const Config& config_;
  const Platform& platform_;
  State state_ = State::kServing;
  Session session_;
  v1::SessionResponse orders_;
  std::unique_ptr<LocalRun> run_;
  std::string run_id_;  // The latest run, unless the coordinator has forgotten it.
  double idle_s_ = 0;
  v1::RunEvent goodbye_;
  std::string error_;
  Subscription ticker_;
  Subscription release_;
};

}  // namespace trainbench::agent
