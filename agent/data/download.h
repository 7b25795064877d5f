#pragma once

#include <string>
#include <vector>

#include "agent/data/files/file.h"
#include "agent/data/progress.h"
#include "common/catalog/datasets/known.h"

namespace trainbench::data {

// Makes `folder` hold the pinned file, from the first of `urls` that has it. It continues what an
// earlier attempt left, and tries again after a failure that may pass. The file gets its name only
// once its checksum is right. One process at a time should call it for a folder. Throws Error.
void Download(const datasets::PinnedFile& pin, const std::vector<std::string>& urls,
              const fs::path& folder, Progress& progress);

// Returns the URL of a mirror that was given as a URL or an absolute path, with a slash at its end.
// Throws InputError, which never repeats the text: it may hold a password.
std::string MirrorUrl(const std::string& text);

}  // namespace trainbench::data
