#pragma once

#include <algorithm>
#include <filesystem>
#include <string>

// What the coordinator and the agents must agree on about runs in Python.
namespace trainbench {

// These engines run in Python, as scripts do, and not in the worker.
inline bool IsFramework(const std::string& engine) {
  return engine == "pytorch" || engine == "tensorflow" || engine == "jax";
}

template <typename RunSpec>
bool RunsInPython(const RunSpec& spec) {
  return spec.has_script() || IsFramework(spec.engine());
}

// By whole components. Both paths must be canonical.
template <typename Folders>
bool LiesUnder(const std::filesystem::path& path, const Folders& folders) {
  return std::ranges::any_of(folders, [&](const std::filesystem::path& folder) {
    return std::ranges::mismatch(folder, path).in1 == folder.end();
  });
}

}  // namespace trainbench
