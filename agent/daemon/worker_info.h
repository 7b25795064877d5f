#pragma once

#include "agent/daemon/site.h"

namespace trainbench::agent {

// Sets the hello's `worker` or `worker_problem`. Its node must be filled in.
void DescribeWorker(const Settings& settings, v1::Hello& hello);

}  // namespace trainbench::agent
