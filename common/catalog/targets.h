// Finds the description that a word on a command line stands for.
#pragma once

#include <filesystem>
#include <string>

#include "common/catalog/catalog.h"

namespace trainbench::catalog {

// Whether it has the form hf:NAME.
bool IsOnHub(const std::string& target);

// Whether it is for ReadTarget, and not a workload's name. A relative path starts at `folder`.
bool IsExternal(const std::string& target, const std::filesystem::path& folder);

struct Target {
  Description description;
  // Then the description was made from a config.json, and its origin is a target that finds it.
  bool is_config = false;
};

// Reads a YAML file, a config.json, the folder of one, or hf:NAME. Throws Error.
Target ReadTarget(const std::string& target, const std::filesystem::path& folder);

// Does the same, but also takes the name of a bundled workload.
Description FindDescription(const std::string& target);

}  // namespace trainbench::catalog
