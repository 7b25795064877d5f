// The protocol's WorkerSpec, without protobuf. proto/trainbench/v1/spec.proto explains the fields.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace trainbench::worker {

struct Length {
  double seconds = 0;
  int64_t steps = 0;
  int64_t epochs = 0;
  double until_accuracy = 0;
};

struct SplitFiles {
  int64_t samples = 0;
  std::string inputs;
  std::string labels;
  // Of sparse samples.
  std::string values;
  std::string input_offsets;
  std::string label_offsets;
};

struct PreparedData {
  std::string fingerprint;
  SplitFiles train;
  SplitFiles test;  // Without samples if there is none.
};

struct Rendezvous {
  std::string store_host;
  uint16_t store_port = 0;
  std::optional<int> listen_descriptor;
  std::string own_address;
  double timeout_s = 0;
  std::string secret;
};

struct CollectiveWork {
  std::string operation;
  std::vector<int64_t> message_bytes;
};

// What the engine libtorch goes by when it chooses among its ways on a CPU.
struct Processor {
  int vector_bits = 128;
  bool amd = false;
  std::vector<std::string> flags;  // As in /proc/cpuinfo.
};

// An error that the rehearsal device throws in place of running an operator.
struct PlannedFault {
  std::string op;  // Such as "aten::convolution".
  std::string message;
  int64_t least_rows = 0;      // Of the operator's first tensor.
  bool in_capture = false;     // Only while a step is captured.
  bool out_of_memory = false;  // An allocation failed first, and the library hid that.
};

// The GPU that a CPU stands in for; see engines/libtorch/rehearsal.h.
struct Rehearsal {
  uint64_t memory_bytes = uint64_t{80} << 30;
  int compute_capability = 9;
  std::optional<PlannedFault> fault;
};

// What a test asks for in options.json of the tensor directory. tests/e2e/worker.py explains them.
struct TestOptions {
  std::string directory;  // Empty in a real run.
  bool double_precision = false;
  bool dropout = true;
  bool stream = false;
  std::vector<std::string> record;
  std::optional<Processor> processor;
  std::optional<Rehearsal> rehearsal;
};

struct Spec {
  std::string engine;
  std::string device;
  std::string precision;
  bool tuned = true;
  bool graph = true;
  uint64_t seed = 0;
  int threads = 0;
  Length length;

  // Without either, the work is the model.
  std::optional<CollectiveWork> collective;
  std::string ceiling;
  std::string model;
  std::string work_hash;
  std::string task;
  int64_t global_batch = 0;
  bool max_batch = false;
  std::optional<PreparedData> data;
  int64_t sample_limit = 0;
  uint64_t memory_limit_bytes = 0;

  int rank = 0;
  int world = 1;
  std::string backend;
  std::optional<Rendezvous> rendezvous;

  TestOptions test;

  bool Trains() const { return task == "train"; }
  bool OnCuda() const { return device == "cuda"; }
};

// Throws Failure "bad_spec" unless `json` is a WorkerSpec that can be run.
Spec ParseSpec(std::string_view json);

}  // namespace trainbench::worker
