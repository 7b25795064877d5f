// Reads the strings of a RunSpec in the vocabulary of common/run.
#pragma once

#include <algorithm>
#include <optional>

#include "common/run/traits.h"
#include "trainbench/v1/spec.pb.h"

namespace trainbench {

// A setting has no device until it meets hardware.
inline std::optional<run::Device> DeviceOf(const v1::RunSpec& spec) {
  return FromName<run::Device>(spec.device());
}
inline bool OnGpu(const v1::RunSpec& spec) { return run::IsGpu(DeviceOf(spec)); }

// A script has no engine.
inline std::optional<run::Engine> EngineOf(const v1::RunSpec& spec) {
  return FromName<run::Engine>(spec.engine());
}
inline run::EngineTraits EngineTraitsOf(const v1::RunSpec& spec) {
  return EngineOf(spec) ? TraitsOf(*EngineOf(spec)) : run::EngineTraits{};
}
inline bool RunsInPython(const v1::RunSpec& spec) {
  return spec.has_script() || EngineTraitsOf(spec).in_python;
}

inline uint32_t RankCount(const v1::RunSpec& spec) { return spec.nodes() * spec.ranks_per_node(); }
// So many ranks read the same samples.
inline uint32_t TensorParallelCount(const v1::RunSpec& spec) {
  return std::max(1U, spec.model().tensor_parallel());
}
// A step's samples are divided among so many.
inline uint32_t DataParallelCount(const v1::RunSpec& spec) {
  return std::max(1U, RankCount(spec) / TensorParallelCount(spec));
}
// Each rank runs so many in one step.
inline uint32_t MicroBatchCount(const v1::RunSpec& spec) {
  return std::max(1U, spec.model().accumulate());
}

// `spec` must be that of a model.
inline run::Configuration ConfigurationOf(const v1::RunSpec& spec) {
  return {.engine = EngineOf(spec).value(),
          .task = FromName<run::Task>(spec.model().task()).value(),
          .device = DeviceOf(spec),
          .precision = FromName<run::Precision>(spec.precision()).value(),
          .tuning = FromName<run::Tuning>(spec.tuning()).value(),
          .ranks = RankCount(spec),
          .max_batch = spec.model().max_batch(),
          .accumulate = MicroBatchCount(spec),
          .recompute = spec.model().recompute(),
          .shard = FromName<run::Shard>(spec.model().shard()).value_or(run::Shard::kNone),
          .tensor_parallel = TensorParallelCount(spec)};
}

}  // namespace trainbench
