// These functions word the failures and warnings that the agent itself finds in a run.
#pragma once

#include "agent/daemon/context.h"
#include "agent/telemetry/meter.h"

namespace trainbench::agent {

// Explains a worker that ended without reporting an outcome. `oom_kill` says that the kernel has
// killed some process for lack of memory since the worker started.
v1::Failure DiagnoseExit(const v1::Hello& hello, const Exit& exit, bool oom_kill,
                         const std::string& last_output);
v1::Failure PauseFailure(const std::string& how);
v1::Failure BusyGpuFailure(const std::string& cause);
// Returns a failure if the meter has seen a pause or a shared GPU, which spoil a measurement.
std::optional<v1::Failure> Disturbance(const telemetry::Meter& meter);
// Turns a lack of host memory into `job_memory` if trainbench chose the Slurm job's memory, since
// that says nothing about the workload on this node.
void BlameMemoryRequest(const v1::Hello& hello, bool on_accelerator, v1::Failure& failure);

// Warns of threads that share cores, or that have slow ones.
std::vector<std::string> WarningsOnCores(const v1::RunSpec& run, const v1::Node& node,
                                         const std::vector<telemetry::Placement>& placements);
// Returns whether other processes kept enough of the node busy to matter.
bool SharedTheNode(const v1::Usage& usage);
// Returns an empty string unless they did, or took a part of the rank's own cores.
std::string WarningOnLoad(const v1::Usage& usage, const v1::Hello& hello, bool has_own_cpus);

}  // namespace trainbench::agent
