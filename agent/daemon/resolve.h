#pragma once

#include <optional>

#include "trainbench/v1/agent.pb.h"

// Turns what the coordinator asks for into what a worker needs. Resolve throws Error.
namespace trainbench::agent {

struct Resolved {
  // The caller adds the rank, the memory limit and the rendezvous.
  v1::WorkerSpec spec;
  // Only the hashes, the counts and the data's warnings are set.
  v1::Prepared prepared;
  int64_t tokens_per_sample = 0;  // Only a model that reads tokens has them.
};

Resolved Resolve(const v1::RunSpec& run, const std::optional<v1::PreparedData>& data);

}  // namespace trainbench::agent
