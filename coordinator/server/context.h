#pragma once

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>
#include <string>

#include "coordinator/store/store.h"

namespace trainbench::server {

struct Timeouts {
  // An agent that is silent for this long is lost, and a queued run waits as long for its return.
  double lease_s = 30;
  // A rank's report that it lost a peer waits this long for the peer's own report.
  double echo_s = 3;

  double HeartbeatSeconds() const { return std::min(2.0, lease_s / 6); }
};

// Who must be told of the next commit.
struct Changes {
  std::set<std::string> agents;     // Their orders may differ.
  std::set<std::string> campaigns;  // They, or one of their runs, changed state.
  // The last stored event of each agent that is no longer up.
  std::map<std::string, uint64_t> removed;
};

// What the parts of the dispatcher share.
struct Context {
  store::Store& store;
  std::filesystem::path home;
  Timeouts timeouts;
  Changes changes;
};

}  // namespace trainbench::server
