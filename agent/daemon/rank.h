#pragma once

#include "agent/daemon/child.h"
#include "agent/daemon/nccl.h"
#include "agent/daemon/pauses.h"
#include "agent/daemon/thinner.h"
#include "agent/daemon/watchdog.h"
#include "agent/telemetry/cgroup.h"
#include "agent/telemetry/inspection.h"
#include "agent/telemetry/meter.h"

namespace trainbench::agent {

// Runs one worker process: relays its events, meters it, and reports how it ended. It must live
// until it has called `ended`.
class Rank {
 public:
  // `placements` are those of all the node's ranks. `listener` is the store's socket for rank 0 of
  // several, and otherwise -1. `computing_pid` is the process that does this rank's work, or 0 if
  // its own process does. Throws Error.
  Rank(const Context& context, v1::WorkerSpec spec,
       const std::vector<telemetry::Placement>& placements, int listener, pid_t computing_pid,
       Emit emit, std::function<void()> ended);

  pid_t Pid() const { return child_->Pid(); }
  // Kills the worker. Unless it has finished or failed already, `why` becomes its failure.
  void Stop(const v1::Failure& why);

 private:
  bool HasOutcome() const { return outcome_.outcome_case() != v1::RankEnded::OUTCOME_NOT_SET; }
  void OnEvent(std::string_view line);
  void Relay(v1::WorkerEvent event);
  void AddEnvironment(v1::Started& started);
  void SetOutcome(const v1::WorkerEvent& event);
  void Tick();
  void SampleUnderLoad();
  void Inspect();
  void CheckForPause();
  void StopIfPaused(std::optional<PauseWatch::Lifetime> lifetime = std::nullopt);
  void OnExit(const Exit& exit);
  void Conclude(const v1::Usage& usage, const std::optional<v1::Failure>& disturbance);
  void LimitWaitForEnd();
  void ReportEnd();
  void ReportMetric(const std::string& name, double value);
  void Warn(const std::string& warning);
  void Report(v1::RunEvent event);

  const Context& context_;
  uint32_t rank_;
  telemetry::Placement placement_;
  bool on_accelerator_;
  bool has_own_cpus_;
  Emit emit_;
  std::function<void()> ended_;
  std::optional<uint64_t> oom_kills_before_ = telemetry::OomKills(context_.system.root);
  v1::RankEnded outcome_;
  bool reported_end_ = false;
  std::optional<Nccl> nccl_;
  std::map<std::string, std::string> environment_;
  std::unique_ptr<Child> child_;
  Watchdog watchdog_;
  PauseWatch pauses_{{.now = MonotonicSeconds(), .slept_s = SleptSeconds()}};
  bool frozen_ = false;
  Thinner thinner_{[this](v1::WorkerEvent event) { Relay(std::move(event)); }};
  // Only the loop's second thread uses the meter, since reading a GPU blocks.
  std::shared_ptr<std::optional<telemetry::Meter>> meter_;
  // The same holds for this. It is null if the run has a model or a script.
  std::shared_ptr<std::optional<telemetry::Inspection>> inspection_;
  Subscription ticker_;
  Subscription pause_ticker_;
  Subscription grace_;
  Subscription overdue_;
};

}  // namespace trainbench::agent
