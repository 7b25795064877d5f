// The settings of the workload `storage`.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "coordinator/scheduler/state.h"

namespace trainbench::scheduler {

inline const std::map<std::string, std::string> kStorageParameters = {{"bytes", "1G"},
                                                                      {"path", "."}};

// Gives the settings their folder and size, and puts them on the CPU. Throws InputError.
void MakeStorage(std::vector<Setting>& settings, const v1::Sweep& sweep);

// Only a client calls these two, since agents run elsewhere. A relative path starts at `base`, and
// that at the current folder.
std::string AbsoluteFolder(std::string path, const std::filesystem::path& base = "");
// Leaves a sweep without `storage` as it is.
void ResolveStoragePaths(v1::Sweep& sweep, const std::filesystem::path& base = "");

}  // namespace trainbench::scheduler
