#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "common/protocol/secrets.h"

// Each open campaign keeps its secrets in a private file, in the home's secrets/.
namespace trainbench::store {

// Writes nothing if there are none. Throws Error.
void KeepSecrets(const std::filesystem::path& home, const std::string& campaign_id,
                 const Secrets& secrets);
Secrets ReadSecrets(const std::filesystem::path& home, const std::string& campaign_id);
void RemoveSecrets(const std::filesystem::path& home,
                   const std::function<bool(const std::string& campaign_id)>& is_open);

}  // namespace trainbench::store
