#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "trainbench/v1/campaign.pb.h"

// Users' own training scripts, and their interpreters. All of these throw InputError.
namespace trainbench::cli {

bool IsScript(const std::string& target);

// Records the file as it is now, to be run from the current directory. Returns the name under
// which results show it.
std::string AddScript(const std::filesystem::path& file, const std::vector<std::string>& arguments,
                      v1::CampaignRequest& request);

// Returns --python as agents need it. An environment's folder stands for its interpreter.
std::string ResolvePython(const std::string& text, const std::filesystem::path& folder);

}  // namespace trainbench::cli
