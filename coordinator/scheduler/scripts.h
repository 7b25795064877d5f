// How options reach a user's script: through placeholders such as {batch} in its arguments.
#pragma once

#include <map>
#include <string>

#include "common/base/error.h"
#include "coordinator/scheduler/option_table.h"
#include "coordinator/scheduler/state.h"

namespace trainbench::scheduler {

// Returns the placeholders in the script's arguments that --set can fill.
std::map<std::string, std::string> ScriptParameters(const v1::ScriptWork& script);

bool HasPlaceholder(const v1::ScriptWork& script, const RunOption& option);

// Throws InputError if a placeholder lacks its option, or an option reaches no workload.
void CheckPlaceholders(const std::string& name, const v1::CampaignRequest& request,
                       const v1::Sweep& sweep);

// Throws InputError if an option that only scripts take is malformed, or the sweep has no script.
void CheckScriptOptions(const v1::CampaignRequest& request, const v1::Sweep& sweep);
InputError NeedsScript(const RunOption& option);

// Returns "trace-c2.json" for "trace.json" and 2.
std::string TraceOfCase(const std::string& trace, size_t number);

// Throws InputError if the batch does not suit the script's placeholders and ranks.
void SetScriptBatch(v1::RunSpec& spec, const v1::Batch& batch);

}  // namespace trainbench::scheduler
