#pragma once

#include <filesystem>
#include <optional>
#include <string>

// Scripts that run by the name of their module, as with `python -m`.
namespace trainbench::cli {

// Returns the word that stands for the module among the targets. Throws InputError.
std::string ModuleTarget(const std::string& name);
// This is the inverse of ModuleTarget.
std::optional<std::string> ModuleOf(const std::string& target);

// Returns the file that `python -m NAME` runs in `directory`. An empty `python` stands for the
// interpreter of the command's own agents. Throws InputError.
std::filesystem::path FindModule(const std::string& name, const std::string& python,
                                 const std::filesystem::path& directory);

}  // namespace trainbench::cli
