#pragma once

#include <memory>
#include <optional>
#include <string>

#include "agent/daemon/link.h"
#include "agent/daemon/outbox.h"
#include "agent/daemon/site.h"
#include "agent/daemon/supervisor.h"

namespace trainbench::agent {

// Stays connected to whichever coordinator the connection file names, and does what its latest
// orders say.
class Agent {
 public:
  explicit Agent(const Site& site);

  // Until it is signalled or idle. Throws Error if it is refused or gives up on the coordinator.
  void Run();

 private:
  void Tick();
  void AllowForSuspension();
  void Connect();
  void Flush(bool even_if_empty);
  void OnOrders(const v1::SessionResponse& orders);
  void OnLinkEnded(const std::string& why, Link::Ending ending);
  void StartAfresh();
  void Reconcile();
  void AfterRelease(const std::string& run_id);
  void Report(const std::string& run_id, v1::RunEvent event);

  // Stops the run, says goodbye, and ends Run(). Only the first call counts.
  void Leave(const std::string& why, bool interrupted);
  void ContinueLeaving();

  const Site& site_;
  // Later by every suspension, which Slurm does not count against a job's time limit.
  double started_at_ = MonotonicSeconds();
  double ticked_at_ = started_at_;
  std::string incarnation_;
  Outbox outbox_;

  Connection connection_;
  std::unique_ptr<Link> link_;
  bool abandoned_link_ = false;  // It was cancelled, and its orders no longer count.
  bool joined_ = false;
  double joined_at_ = 0;
  Connection proven_;  // The last one through which it joined.
  std::string peer_;
  std::string last_problem_;
  v1::SessionResponse orders_;

  std::unique_ptr<Supervisor> run_;
  std::string last_run_id_;

  // Summed over ticks, so that a pause of this process does not count.
  double unheard_s_ = 0;
  double link_unheard_s_ = 0;
  double unsent_s_ = 0;
  double idle_s_ = 0;
  double retry_s_ = 0;
  Subscription ticker_;
  Subscription retry_;

  // It leaves once its run has ended.
  bool draining_ = false;
  std::optional<v1::Goodbye> goodbye_;
  bool said_goodbye_ = false;
  bool awaiting_goodbye_ = false;
  std::string fatal_;
  Subscription impatience_;
};

}  // namespace trainbench::agent
