// The worker's only seam for tests. A test names a folder in the spec's JSON, under the key
// "tensor_directory", which no agent sends. tests/e2e/worker.py explains the files in it.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "agent/worker/input/array.h"

namespace trainbench::worker {

class Engine;
struct Job;

// The facts by which the engine libtorch chooses its kernels on a CPU.
struct Processor {
  int vector_bits = 128;
  bool amd = false;
  std::vector<std::string> flags;  // They are spelt as in /proc/cpuinfo.
};

// An error that the rehearsal device throws in place of running an operator.
struct PlannedFault {
  std::string op;  // Such as "aten::convolution".
  std::string message;
  int64_t least_rows = 0;      // The operator's first tensor must have so many rows.
  bool in_capture = false;     // It strikes only while a step is captured.
  bool out_of_memory = false;  // An allocation failed first, and the library hid that.
};

// The GPU that a CPU stands in for; see engines/libtorch/rehearsal.cc.
struct Rehearsal {
  uint64_t memory_bytes = uint64_t{80} << 30;
  int compute_capability = 9;
  bool has_kernels = true;  // A worker that was built without nvcc has none.
  std::optional<PlannedFault> fault;
};

// What an engine shows to the probe, as copies in PyTorch's layout. It leaves null what it lacks.
struct Inspector {
  using Reader = std::function<Arrays()>;

  Reader weights;     // It returns an array for each parameter.
  Reader gradients;   // It returns the latest step's, for each parameter.
  Reader statistics;  // It returns the batch norms' [2, channels] for each network.
  // These return this rank's rows of the latest step, or no array if the step has no such tensor.
  Reader inputs, source, labels, outputs;
  // Runs the optimizer alone, given a gradient for each parameter.
  std::function<void(const Arrays& gradients)> descend;
};

// What a test asks for. The probe of a user's run has no directory, and asks for nothing.
struct Probe {
  // Reads options.json in the directory.
  static Probe Open(const std::string& directory);

  // Maps given/NAME.npy, if the test has written it.
  std::optional<Array> Given(const std::string& name) const;
  // Wraps the engine in one that records between its steps, and leaves those as users run them.
  // If nothing is to be recorded, it returns the engine itself.
  std::unique_ptr<Engine> Attach(std::unique_ptr<Engine> engine, const Job& job) const;

  std::string directory;
  std::vector<std::string> record;
  bool double_precision = false;
  bool stream = false;
  std::optional<Processor> processor;
  std::optional<Rehearsal> rehearsal;
};

}  // namespace trainbench::worker
