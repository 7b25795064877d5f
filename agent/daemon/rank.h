#pragma once

#include <memory>
#include <optional>

#include "agent/daemon/child.h"
#include "agent/daemon/nccl.h"
#include "agent/daemon/pauses.h"
#include "agent/daemon/site.h"
#include "agent/daemon/thinner.h"
#include "agent/telemetry/placement.h"

namespace trainbench::telemetry {
class Meter;
}

namespace trainbench::agent {

// One worker process: it relays the worker's events, meters it, and says how it ended. It must
// live until it has called `ended`.
class Rank {
 public:
  // `placements` are those of all the node's ranks. `listener` is the store's socket for rank 0 of
  // several, and otherwise -1. `computer` is the process that does this rank's work, if not its
  // own, and otherwise 0. Throws Error.
  Rank(const Site& site, v1::WorkerSpec spec, const std::vector<telemetry::Placement>& placements,
       int listener, pid_t computer, Emit emit, std::function<void()> ended);

  pid_t Pid() const { return child_->Pid(); }

  // Kills the worker. Unless it has finished or failed already, `why` is what it ended of.
  void Stop(const v1::Failure& why);

 private:
  static constexpr int64_t kMostEventBurstBytes = 4 << 20;

  bool HasOutcome() const { return outcome_.outcome_case() != v1::RankEnded::OUTCOME_NOT_SET; }
  void OnEvent(std::string_view line);
  void Relay(v1::WorkerEvent event);
  void Complete(v1::Started& started);
  void Tick();
  void StopIfStalled();
  void Look();
  void StopIfPaused(std::optional<PauseWatch::Lifetime> lifetime = std::nullopt);
  void SetOutcome(const v1::WorkerEvent& event);
  void Conclude(const v1::Usage& usage);
  void Warn(const std::string& warning);
  void ReportMetric(const std::string& name, double value);
  void OnExit(const Exit& exit);
  void AwaitEnd();
  void ReportEnd();
  v1::Failure Autopsy(const Exit& exit) const;
  void Report(v1::RunEvent event);

  const Site& site_;
  uint32_t rank_;
  bool in_python_;
  bool on_gpu_;
  bool has_own_cpus_;
  uint32_t slow_cores_;
  Emit emit_;
  std::function<void()> ended_;
  std::optional<uint64_t> oom_kills_before_;
  v1::RankEnded outcome_;
  std::optional<Nccl> nccl_;
  std::map<std::string, std::string> variables_;  // What is stored as its environment.
  std::unique_ptr<Child> child_;
  PauseWatch pauses_{{.now = MonotonicSeconds(), .slept_s = SleptSeconds()}};
  bool frozen_ = false;
  Thinner thinner_{[this](v1::WorkerEvent event) { Relay(std::move(event)); }};
  // Used only on the loop's second thread, since reading a GPU blocks.
  std::shared_ptr<std::optional<telemetry::Meter>> meter_;

  // Counted in ticks, so that a pause of the agent itself is not held against the worker.
  int silent_ticks_ = 0;
  int stuck_ticks_ = 0;
  bool has_spoken_ = false;
  uint64_t progress_ = 0;
  int64_t event_allowance_ = kMostEventBurstBytes;
  bool reported_end_ = false;
  Subscription ticker_;
  Subscription looker_;
  Subscription grace_;
  Subscription overdue_;
};

}  // namespace trainbench::agent
