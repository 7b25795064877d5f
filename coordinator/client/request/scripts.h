#pragma once

#include <filesystem>
#include <string>

#include "coordinator/client/request/run_options.h"

// Users' own training scripts, and their interpreters. All of these throw InputError.
namespace trainbench::cli {

// It is a .py file, or a ModuleTarget.
bool IsScript(const std::string& target);

// Records the script's file as it is now, to be run from the current directory. Returns the name
// under which results show it.
std::string AddScript(const std::string& target, const Choices& choices,
                      v1::CampaignRequest& request);

// Records the file that this interpreter finds for the script's module, if that is another.
void FindModuleAgain(const std::string& python, v1::ScriptWork& script);

// Removes the options that only scripts take, and returns one that was there.
const scheduler::RunOption* DropScriptOptions(Choices& choices);

// Returns --trace as agents need it.
std::string ResolveTrace(const std::string& text, const std::filesystem::path& folder);

// Returns --python as agents need it. An environment's folder stands for its interpreter.
std::string ResolvePython(const std::string& text, const std::filesystem::path& folder);

}  // namespace trainbench::cli
