#pragma once

#include <vector>

#include "agent/data/layouts/layout.h"

namespace trainbench::data {

// Returns the archives in and below the folder.
std::set<fs::path> ArchivesIn(const Folder& root);

// Removes from `archives` those that hold no samples, or that are unpacked below `root` already.
// Returns the samples that an archive has beyond its unpacked copy.
std::vector<LeftOut> DropUnpacked(const Folder& root, std::set<fs::path>& archives);

// Rebuilds `folder` at `copy`, with `archives` unpacked and links to all else. Adds the names of
// the new folders to `context`.
void Expand(const Folder& folder, const std::set<fs::path>& archives, const fs::path& copy,
            Context& context);

}  // namespace trainbench::data
