#pragma once

#include <string>

#include "agent/data/files/file.h"
#include "agent/data/progress.h"

namespace trainbench::data {

// Waits for the lock on `path`, which lasts until the descriptor closes or the process dies.
// Some cluster filesystems have no locks, or keep them per node, so a lock may only save work:
// the result must be right without it.
Descriptor AwaitLock(const fs::path& path, Progress& progress, const std::string& activity);

// The lock, if nobody holds it and the filesystem has locks.
Descriptor TryLock(const fs::path& path, mode_t mode);

}  // namespace trainbench::data
