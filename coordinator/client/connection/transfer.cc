// The methods of Client that copy whole databases.
#include "coordinator/store/transfer.h"

#include "common/base/text.h"
#include "coordinator/client/connection/client.h"
#include "coordinator/client/connection/remote.h"
#include "coordinator/server/dispatcher.h"
#include "coordinator/store/database.h"
#include "coordinator/store/queries.h"

namespace trainbench::cli {

namespace fs = std::filesystem;

void Client::Export(const fs::path& file) {
  if (fs::exists(fs::symlink_status(file))) {
    throw InputError(file.string() + " exists", "remove it, or choose another name");
  }
  Query(store::FindCampaigns(""));  // A missing home is reported before any file is made.
  store::ScratchFile copy(fs::absolute(file).parent_path());
  const auto direct = [&] {
    copy.Clear();
    store::Snapshot(ResultsFile(), copy);
  };
  Read([&](Remote& remote) { remote.Export(copy); }, direct);
  copy.MoveTo(file);
}

std::string Client::Import(const fs::path& file, const std::string& site) {
  if (!fs::is_regular_file(file)) {
    throw InputError("there is no file " + file.string(), "make one with `trainbench export`");
  }
  const store::ScratchFile copy(fs::temp_directory_path());
  try {
    store::Snapshot(file, copy);
  } catch (const Error& error) {
    throw InputError(error.what(), "");
  }
  store::CheckSiteLabel(site);
  uint64_t added = 0, known = 0;
  const auto live = [&](Remote& remote) { std::tie(added, known) = remote.Import(copy, site); };
  const auto merge = [&](server::Dispatcher& to) {
    store::Merger merger(copy.Path(), site);
    merger.Check(store::ResultsFile(home_), fs::temp_directory_path());
    while (!merger.Done()) to.Merge(merger);
    added = merger.Added();
    known = merger.Known();
  };
  Reach({live, [&] { ChangeAlone(merge); }});
  return Concat("imported ", Counted(added, "run"), "; ", known, known == 1 ? " was" : " were",
                " here already");
}

}  // namespace trainbench::cli
