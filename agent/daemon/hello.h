// These functions complete an agent's hello, whose node must be described already.
#pragma once

#include "agent/daemon/context.h"

namespace trainbench::agent {

// Sets `worker` or `worker_problem`.
void DescribeWorker(const Config& config, v1::Hello& hello);

// Adds the Slurm job, if there is one. Unless `keep_name` is set, the agent is then named after
// both the node and the job, since two jobs can share a node.
void DescribeAllocation(v1::Hello& hello, bool keep_name);

}  // namespace trainbench::agent
