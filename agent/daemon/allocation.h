#pragma once

#include "trainbench/v1/agent.pb.h"

namespace trainbench::agent {

// On a node of a Slurm job, adds the job to `hello`, whose node must be described already. Unless
// the user has chosen the agent's name, that becomes the node's and the job's, since two jobs can
// share a node.
void DescribeAllocation(v1::Hello& hello, bool keep_name);

}  // namespace trainbench::agent
