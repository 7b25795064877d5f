#pragma once

#include "agent/daemon/context.h"
#include "common/base/process.h"
#include "common/base/program.h"
#include "common/base/text.h"

// Starts users' scripts and the Python engines. agent/python does the rest.
namespace trainbench::agent {

void DeclarePythonOptions(Options options, PythonSettings& python);

// Checks and completes the options, and asks the interpreters which frameworks they have. The
// caller merges the answer into the agent's hello. Throws InputError.
v1::Hello FindPython(PythonSettings& python);

// Puts the script's real path into the run. Throws Error if this agent may not run the script or
// the interpreter, or if the script is not the one that was submitted.
void AdmitPython(const PythonSettings& python, v1::RunSpec& run);

// Puts the trace's real path into the script, and removes an earlier trace there. Only the agent of
// rank 0 needs it. Throws Error if this agent may not write there.
void AdmitTrace(const PythonSettings& python, v1::ScriptWork& script);

// Turns the command for a worker into that for a rank in Python. `gpus` are those of the node's
// ranks.
void UsePython(const Context& context, const v1::RunSpec& run, const Words& gpus, Command& command);

}  // namespace trainbench::agent
