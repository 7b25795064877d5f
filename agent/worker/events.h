// What a worker reports. proto/trainbench/v1/events.proto explains the fields.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "agent/worker/failure.h"

namespace trainbench::worker {

// A worker writes its events to this descriptor.
inline constexpr int kEventDescriptor = 3;

struct Started {
  std::string framework_version;
  std::string precision;
  int64_t global_batch = 0;
  std::vector<std::string> optimisations;
  std::map<std::string, std::string> environment;
  int64_t planned_steps = 0;
  std::string device_name;
};

struct Window {
  int64_t index = 0;
  int64_t steps = 0;
  int64_t samples = 0;
  double seconds = 0;
  std::optional<double> loss;
  std::optional<double> input_wait_s;
};

struct Score {
  std::optional<double> loss;
  std::optional<double> accuracy;
};

struct Epoch {
  int64_t epoch = 0;
  double elapsed_s = 0;
  Score train;
  Score test;
};

struct Metric {
  std::string name;
  std::optional<double> value;
  std::string unit;
  std::optional<std::string> missing_reason;
};

struct Finished {
  int64_t steps = 0;
  int64_t samples = 0;
  double train_s = 0;
  double setup_s = 0;
  double warmup_s = 0;
  std::optional<double> test_s;
  Score train;
  Score test;
  std::optional<double> weights_checksum;
  std::optional<uint64_t> peak_device_bytes;
  std::optional<uint64_t> peak_ram_bytes;
  std::optional<Reason> outcome;
  std::optional<std::string> outcome_detail;
};

struct WorkerInfo {
  std::string framework_version;
  std::vector<std::string> engines;
  std::vector<std::string> devices;
  std::string cuda_problem;
  std::vector<std::string> backends;
};

std::string ToJson(const WorkerInfo& info);

// Notes that this process got something done, which the next Alive event tells. Thread-safe.
void NoteProgress();

// Turns events into JSON lines. A number that is not finite is left out. Nothing follows Finished
// or a Failure. Thread-safe.
class Events {
 public:
  explicit Events(std::function<void(const std::string&)> write) : write_(std::move(write)) {}

  void Alive();
  void Phase(const std::string& name);
  void Warn(const std::string& sentence);
  void Send(const Started& started);
  void Send(const Window& window);
  void Send(const Epoch& epoch);
  void Send(Metric metric);
  void Send(const Finished& finished);
  void Send(const Failure& failure);

 private:
  void Write(const std::string& line, bool last = false);

  std::function<void(const std::string&)> write_;
  std::mutex mutex_;
  bool ended_ = false;
};

}  // namespace trainbench::worker
