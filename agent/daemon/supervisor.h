#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "agent/daemon/child.h"
#include "agent/daemon/network.h"
#include "agent/daemon/rank.h"
#include "agent/daemon/site.h"
#include "agent/telemetry/occupancy.h"
#include "common/protocol/secrets.h"

namespace trainbench::agent {

// What the ranks of a run need to find and to know each other.
struct Meeting {
  // Its address, which tells a network that works.
  std::string coordinator;
  std::string secret;
};

// This agent's share of one run: it prepares the data, starts the ranks, and ends with the event
// `released` once no process is left. It must live until then.
class Supervisor {
 public:
  Supervisor(const Site& site, v1::Assignment assignment, Meeting meeting, Emit emit);

  const std::string& RunId() const { return assignment_.run_id(); }

  // Starts the ranks of a run on several agents. Safe to repeat.
  void Launch(const std::string& store_host, uint32_t store_port);
  // Safe to repeat.
  void Stop(const v1::Failure& why);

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
  // Runs the step, and stops the run if it throws.
  void Attempt(const char* reason, const std::function<void()>& step);
  void ReleaseIfDone();
  void Report(v1::RunEvent event);

  const Site& site_;
  v1::Assignment assignment_;
  Meeting meeting_;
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
  std::vector<std::unique_ptr<Rank>> ranks_;

  size_t live_processes_ = 0;  // A reading of the GPUs counts as one.
  std::optional<v1::Failure> failure_;
  bool released_ = false;
};

}  // namespace trainbench::agent
