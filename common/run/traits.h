// What each engine and each kind of device can do. The planner, the worker and all advice ask here,
// so that nothing is queued or suggested that will be refused.
#pragma once

#include <optional>

#include "common/base/error.h"
#include "common/run/vocabulary.h"

namespace trainbench::run {

struct DeviceTraits {
  const char* name = nullptr;
  const char* label = nullptr;  // What sentences call it.
  // Each rank has one of its own, which the agent reserves and monitors.
  bool is_gpu = false;
  // The library of c10d that connects its ranks.
  const char* backend = "gloo";
};

struct EngineTraits {
  const char* name = nullptr;
  // It runs in a Python interpreter, as scripts do, and not in the worker.
  bool in_python = false;
  EnumSet<Device> trains_on;
  EnumSet<Device> infers_on;
  EnumSet<Precision> precisions;
  bool has_stock = true;
  bool several_ranks = false;
  bool max_batch = false;
  // It has --accumulate and --recompute, AdamW and clipping.
  bool full_recipe = false;
  // It has --shard and --tensor-parallel.
  bool shards = false;
  bool dense_input = true;
  bool sparse_input = false;
  bool pruning = false;
  // It does all of the model's arithmetic, so the model's operation count holds for it.
  bool counts_flops = true;
  // One process on each node computes for all of that node's ranks.
  bool first_rank_computes = false;
};

DeviceTraits TraitsOf(Device device);
EngineTraits TraitsOf(Engine engine);

inline bool IsGpu(std::optional<Device> device) { return device && TraitsOf(*device).is_gpu; }

// The choices that decide whether an engine can do a run.
struct Configuration {
  Engine engine = Engine::kLibTorch;
  Task task = Task::kTrain;
  std::optional<Device> device;  // Any, if absent.
  Precision precision = Precision::kFp32;
  Tuning tuning = Tuning::kTuned;
  int64_t ranks = 1;
  bool max_batch = false;
  int64_t accumulate = 1;
  bool recompute = false;
  Shard shard = Shard::kNone;
  int64_t tensor_parallel = 1;
};

// Returns why the engine cannot run any model so, with advice. model::Refusal also judges a model.
std::optional<InputError> Refusal(const Configuration& configuration);

}  // namespace trainbench::run
