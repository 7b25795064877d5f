#pragma once

#include "agent/daemon/outbox.h"
#include "agent/daemon/platform.h"

namespace trainbench::agent {

// Stays connected to whichever coordinator the connection file names, over one Link after another.
// It sends heartbeats, and sends each event until the coordinator has stored it.
class Session {
 public:
  static constexpr double kTickSeconds = 0.25;

  struct Callbacks {
    std::function<void(const v1::SessionResponse&)> orders;
    // The coordinator has lost this agent's history, so the session starts again as a new agent.
    std::function<void()> forgotten;
    // The agent was refused, or has been without a coordinator for too long.
    std::function<void(const std::string& why, const std::string& error)> failed;
    // The last link has ended, after StopRetrying().
    std::function<void()> closed;
    std::function<bool()> has_run;
  };

  // Connects once the platform runs its timers. `config` and `platform` must outlive the session.
  Session(const Config& config, v1::Hello hello, const Platform& platform, Callbacks callbacks);

  // Call it every kTickSeconds.
  void Tick();
  // An urgent event goes out at once, unless `more_follows`. Others wait for the next batch.
  void Send(v1::RunEvent event, bool more_follows = false);
  // Opens no further link, and gives the present one a short time to deliver the last events.
  void StopRetrying();
  void CancelLink();

  bool HasLink() const { return link_ != nullptr; }
  bool Joined() const { return state_ == State::kJoined; }
  bool EverJoined() const { return joined_at_.has_value(); }
  bool AllStored() const { return outbox_.Empty(); }
  RunAccess AccessTo(const std::string& run_id) const;

 private:
  // An abandoned link has been cancelled, and its orders no longer count.
  enum class State { kJoining, kJoined, kAbandoned };

  void Connect();
  void OnOrders(const v1::SessionResponse& orders);
  void OnLinkEnded(const std::string& why, Link::Ending ending);
  void Flush(bool even_if_empty);
  void AllowForSuspension();
  bool CoordinatorMoved() const;

  const Config& config_;
  const Platform& platform_;
  Callbacks callbacks_;
  v1::Hello hello_;
  Outbox outbox_;
  // Each suspension moves it later, since Slurm does not count one against a job's time limit.
  double started_at_ = platform_.now();
  double ticked_at_ = started_at_;

  State state_ = State::kJoining;
  bool retries_ = true;
  std::unique_ptr<Link> link_;
  Connection connection_;
  // These three describe the last link through which the agent joined.
  Connection joined_through_;
  std::optional<double> joined_at_;
  std::string peer_;
  std::string last_problem_;
  double heartbeat_s_ = 0;
  double retry_s_ = 0;
  Subscription timer_;  // It starts the next attempt, or cancels the last link.

  // These are summed over ticks, so that a pause of this process does not count.
  double unheard_s_ = 0;
  double link_unheard_s_ = 0;
  double unsent_s_ = 0;
};

}  // namespace trainbench::agent
