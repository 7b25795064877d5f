#pragma once

#include <map>
#include <string>
#include <vector>

#include "common/model/model.h"
#include "coordinator/scheduler/state.h"

// Runs in Python: users' scripts, and catalog workloads in PyTorch, TensorFlow or JAX.
namespace trainbench::scheduler {

// The placeholders in the script's arguments that only --set can fill.
std::map<std::string, std::string> ScriptParameters(const v1::ScriptWork& script);

// Completes the settings of one script, which have their places and ways. Throws InputError.
void MakeScripts(std::vector<Setting>& settings, const v1::Sweep& sweep,
                 const v1::CampaignRequest& request);

// Completes the settings of one model that name a framework. Throws InputError for what that
// framework's runner cannot do.
void MakeFrameworkRuns(std::vector<Setting>& settings, const v1::Sweep& sweep,
                       const model::Model& model);

}  // namespace trainbench::scheduler
