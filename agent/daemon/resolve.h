#pragma once

#include <filesystem>
#include <optional>

#include "common/base/process.h"
#include "trainbench/v1/agent.pb.h"

// From what the coordinator asks for to what a worker needs. Both functions throw Error.
namespace trainbench::agent {

// What decodes the run's data into the cache; nothing if it needs none.
std::optional<Command> DataCommand(const v1::RunSpec& run, const std::filesystem::path& cache);

struct Resolved {
  // Without rank, memory limit and rendezvous.
  v1::WorkerSpec spec;
  // With the hashes and counts.
  v1::Prepared prepared;
};

Resolved Resolve(const v1::RunSpec& run, const std::optional<v1::PreparedData>& data);

}  // namespace trainbench::agent
