#pragma once

#include <filesystem>
#include <string>

namespace trainbench::catalog {

// Returns the path of config.json in a model's folder of the Hugging Face cache. It need not exist.
std::filesystem::path CachedConfig(const std::filesystem::path& model_folder,
                                   const std::string& revision = "main");

// Returns the config.json of "OWNER/NAME" or "NAME", which may end in "@REVISION": from the user's
// Hugging Face cache, or else from the hub. It writes nothing. Throws Error.
std::string ReadHubConfig(const std::string& name);

}  // namespace trainbench::catalog
