#pragma once

#include "agent/daemon/network.h"
#include "agent/daemon/peak_finder.h"
#include "agent/daemon/platform.h"
#include "agent/daemon/rank.h"
#include "common/protocol/secrets.h"

namespace trainbench::agent {

// Carries out a run with real processes: prepares the data, waits for free GPUs, starts the ranks,
// and releases the run once no process is left.
class Supervisor final : public LocalRun {
 public:
  Supervisor(const Context& context, v1::Assignment assignment, RunAccess access, Emit emit);

  void Launch(const std::string& store_host, uint32_t store_port) override;
  void Stop(const v1::Failure& why) override;

 private:
  void PrepareData();
  void OnDataEvent(std::string_view line);
  void OnDataExit(const Exit& exit);
  void OnDataReady();
  void AwaitGpus(int attempts_left);
  void Prepare(const telemetry::GpuChoice& gpus);
  void Place(const v1::Node& node, v1::Prepared& prepared);
  std::string OwnAddress() const;
  void ArrangeRendezvous(v1::WorkerSpec& spec, v1::Prepared& prepared);
  void OnRankEvent(v1::RunEvent event);
  // Runs the step. If it throws, the run fails for that reason.
  void Attempt(Reason reason, const std::function<void()>& step);
  void ReleaseIfDone();
  void Report(v1::RunEvent event);

  const Context& context_;
  v1::Assignment assignment_;
  RunAccess access_;
  Secrets secrets_;
  Emit emit_;
  double started_at_ = MonotonicSeconds();
  double data_s_ = 0;

  std::unique_ptr<Child> data_program_;
  Subscription data_ticker_;
  int data_silent_ticks_ = 0;
  std::optional<v1::PreparedData> data_;
  Subscription gpu_retry_;
  std::optional<v1::WorkerSpec> spec_;
  std::vector<telemetry::Placement> placements_;
  Listener store_;
  int64_t tokens_per_sample_ = 0;
  std::optional<PeakFinder> peaks_;
  std::vector<std::unique_ptr<Rank>> ranks_;

  size_t live_processes_ = 0;  // A reading of the GPUs counts as one.
  std::optional<v1::Failure> failure_;
  bool released_ = false;
};

}  // namespace trainbench::agent
