// The protocol's WorkerSpec, without protobuf. proto/trainbench/v1/spec.proto explains the fields.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "agent/worker/probe.h"
#include "common/run/traits.h"

namespace trainbench::worker {

using run::Precision;

struct Length {
  double seconds = 0;
  int64_t steps = 0;
  int64_t epochs = 0;
  double until_accuracy = 0;
  bool adapts = false;
};

struct SplitFiles {
  int64_t samples = 0;
  std::string inputs;
  std::string labels;
  // Only sparse samples have these.
  std::string values;
  std::string input_offsets;
  std::string label_offsets;
  // Only tokens have these.
  int token_bytes = 0;
  int64_t token_offset = 0;
};

struct PreparedData {
  std::string fingerprint;
  SplitFiles train;
  SplitFiles test;  // It has no samples if the data has no test split.
};

struct Rendezvous {
  std::string store_host;
  uint16_t store_port = 0;
  std::optional<int> listen_descriptor;
  std::string own_address;
  double timeout_s = 60;
  std::string secret;
};

struct CollectiveWork {
  std::string operation;
  std::vector<int64_t> message_bytes;
};

struct Spec {
  run::Engine engine = run::Engine::kLibTorch;
  run::Device device = run::Device::kCpu;
  Precision precision = Precision::kFp32;
  run::Tuning tuning = run::Tuning::kTuned;
  bool graph = true;
  uint64_t seed = 0;
  int threads = 0;
  Length length;

  // Without a collective or a ceiling, the work is the model.
  std::optional<CollectiveWork> collective;
  std::string ceiling;
  std::string model;
  std::string work_hash;
  run::Task task = run::Task::kTrain;
  int64_t global_batch = 0;
  bool max_batch = false;
  int64_t accumulate = 1;
  bool recompute = false;
  run::Shard shard = run::Shard::kNone;
  int tensor_parallel = 1;
  std::optional<PreparedData> data;
  int64_t sample_limit = 0;
  uint64_t memory_limit_bytes = 0;

  int rank = 0;
  int world = 1;
  int nodes = 1;
  std::string backend;
  std::optional<Rendezvous> rendezvous;

  Probe probe;

  bool Trains() const { return task == run::Task::kTrain; }
  bool Tuned() const { return tuning == run::Tuning::kTuned; }
  bool OnGpu() const { return run::IsGpu(device); }
  // A step's samples are divided among so many.
  int DataRanks() const { return world / tensor_parallel; }
  run::Configuration Configuration() const {
    return {engine,    task,       device,    precision, tuning,         world,
            max_batch, accumulate, recompute, shard,     tensor_parallel};
  }
};

// Throws kBadSpec unless `json` is a WorkerSpec that can be run.
Spec ParseSpec(std::string_view json);

}  // namespace trainbench::worker
