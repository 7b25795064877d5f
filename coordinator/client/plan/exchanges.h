// What ranks send each other in a step, and how much of that they wait for.
#pragma once

#include <map>

#include "common/model/layout.h"
#include "common/protocol/run_spec.h"

namespace trainbench::plan {

inline model::Layout LayoutOf(const v1::RunSpec& spec) {
  return model::LayoutOf(ConfigurationOf(spec), spec.nodes());
}

// All collectives of one kind that a step makes for data parallelism.
struct Exchange {
  std::string operation;
  // These count whole buffers, as nccl-tests does: of one call, and of all of them.
  double message_bytes = 0, bytes = 0;
  int64_t group = 1;  // So many ranks take part in one.
  bool crosses_nodes = false;
  bool in_each_micro_batch = false;  // Otherwise it comes once in a step.
};

std::vector<Exchange> ExchangesOf(const model::Model& model, const v1::RunSpec& spec);

// Returns the share of all exchanged bytes that come once in a step.
double ShareOncePerStep(const model::Model& model, const v1::RunSpec& spec);

// One collective, as it was timed on two nodes.
struct Link {
  int64_t ranks = 2;
  double latency_s = 0;  // It is the time of a tiny message.
  double message_bytes = 0, message_s = 0;
};
using Links = std::map<std::string, Link>;  // The key is the operation.

// The seconds of one micro-batch, without waits.
struct Computation {
  double whole_s = 0, backward_s = 0;
};

// Returns the seconds by which the exchanges between nodes lengthen a step, if they take `slowdown`
// times as long as the links suggest.
double ExposedBetweenNodes(const model::Model& model, const v1::RunSpec& spec, const Links& links,
                           const Computation& computation, double slowdown = 1);

}  // namespace trainbench::plan
