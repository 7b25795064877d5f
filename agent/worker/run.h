#pragma once

#include <exception>
#include <memory>
#include <string>

#include "agent/worker/engine.h"
#include "agent/worker/timing/stopwatch.h"

namespace trainbench::worker {

// One rank of one run, from its spec to its results. After a failure, report it and exit without
// destroying the Run: tearing down a process group may wait for a rank that is gone.
class Run {
 public:
  Run(Events& events, Opener open) : events_(events), open_(open) {}

  // Sends every event but the last. Throws what Explain() understands. With `trial_batch`, it only
  // tries whether that global batch fits.
  Finished Execute(const std::string& spec_json, std::optional<int64_t> trial_batch);
  // For a rank in Python: loads the data, and sends the events about the work, up to `started`.
  Job LoadOnly(const std::string& spec_json);
  Failure Explain(const std::exception& error) const;

 private:
  Finished ExecuteModel(const std::string& spec_json);
  Job LoadJob(int64_t batch);
  void ReportWork(const Job& job);
  void ExecuteTrial(int64_t global_batch);
  Finished ExecuteCollective();
  Finished ExecuteCeiling();
  Finished ExecuteStorage(const std::string& spec_json);
  // Joins the other ranks, if there are any, and checks that they are to do the same work.
  void JoinGroup();
  void Connect();
  void LeaveGroup();
  int64_t SearchBatch(const std::string& spec_json);
  Schedule ScheduleFor(int64_t global_batch) const;
  // Describes a peer that is gone or silent. `symptom` is what this rank saw.
  Failure PeerFailure(bool timed_out, const std::string& symptom) const;
  // Runs `action`, and ends the process if it waits for peers beyond the timeout.
  void WithDeadline(const std::function<void()>& action);

  Events& events_;
  Opener open_;
  double start_s_ = 0;
  Spec spec_;
  bool flushes_subnormals_ = false;
  model::Model model_;
  Dataset data_;
  SoloGroup solo_;
  Group* group_ = &solo_;
  std::string addresses_;  // It lists all ranks, once they have joined.
  std::unique_ptr<Framework> framework_;
  std::unique_ptr<Engine> engine_;
};

}  // namespace trainbench::worker
