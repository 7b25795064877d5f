#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "agent/data/cache.h"
#include "agent/data/files/listing.h"
#include "agent/data/progress.h"
#include "common/catalog/datasets/known.h"

namespace trainbench::data {

// Returns nothing for an unknown name. Custom pins replace the files to download.
std::optional<datasets::KnownSet> FindKnownSet(const std::string& name);

bool IsDownloaded(const datasets::KnownSet& set, const Cache& cache);

struct LocalCopy {
  // It is empty if the machine has no copy.
  fs::path location;
  // It lists only the files whose checksums are right.
  Listing listing;
  // These paths have the set's name, but not its checksums.
  std::vector<std::string> rejected;
};

// Looks where torchvision, Keras or Debian keep their copies, or in the folders of
// TRAINBENCH_DATA_PATH. Files for which `checked` is true are not read again.
LocalCopy FindLocalCopy(const datasets::KnownSet& set,
                        const std::function<bool(const Listing&)>& checked = nullptr);

// Downloads and checks what the cache lacks of the set. With a mirror, from `mirror` or
// TRAINBENCH_MIRROR, no other server is asked. Throws Error, which also says why the `rejected`
// copies did not serve.
void Fetch(const datasets::KnownSet& set, const std::string& mirror,
           const std::vector<std::string>& rejected, const Cache& cache, Progress& progress);

}  // namespace trainbench::data
