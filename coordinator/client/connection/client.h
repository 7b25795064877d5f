#pragma once

#include <sys/types.h>

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "coordinator/client/connection/own_agent.h"
#include "coordinator/store/reader.h"
#include "trainbench/v1/control.pb.h"

namespace trainbench::server {
class Dispatcher;
}

namespace trainbench::cli {

class Remote;

// The options that say where the results are.
struct Place {
  std::string home;
  std::string connect;
  std::string cache;
};

// Reaches a home: through its coordinator while one lives, and otherwise by taking the lock for a
// moment and running the same code. Beside a suspended holder of the lock, it can only read. Calls
// ride out a coordinator's restart, for up to TRAINBENCH_PATIENCE seconds, and then throw Error.
class Client {
 public:
  explicit Client(Place place);
  ~Client();

  Table Query(const store::Query& query);
  // Unless a service or the request's jobs bring agents, starts one on this machine, and a
  // coordinator if there is none.
  void Submit(v1::CampaignRequest request);
  bool Cancel(const std::string& campaign_id);
  // Until the campaign ends or `show` returns false. `show` may make other calls.
  void Watch(const std::string& campaign_id,
             const std::function<bool(const v1::WatchResponse&)>& show);

  // The file must not exist yet.
  void Export(const std::filesystem::path& file);
  // Merges another database. Returns what was done, in words.
  std::string Import(const std::filesystem::path& file, const std::string& site);

  // Whether the last call went through a coordinator.
  bool Live() const { return remote_ != nullptr; }
  bool SawSuspension() const { return told_of_suspension_; }
  const std::filesystem::path& Home() const { return home_; }

 private:
  struct Ways {
    std::function<void(Remote&)> live;
    // Under the lock.
    std::function<void()> alone;
    // While the lock's holder is suspended. Without it, the call waits for that to resume.
    std::function<void()> beside;
  };

  // Makes one of the calls, which throws Unreachable to be tried again.
  void Reach(const Ways& ways);
  void Attempt(const Ways& ways);
  // Under the lock: takes in what waits in the home, applies the change, and commits.
  void ChangeAlone(const std::function<void(server::Dispatcher&)>& change);
  // The same with no change.
  void Sweep();
  void StartLocalCoordinator();
  OwnAgent& AgentFor(const v1::CampaignRequest& request);
  v1::WatchResponse StoredProgress(const std::string& campaign_id) const;
  bool IsReadOnly() const;

  Place place_;
  std::filesystem::path home_;
  double patience_s_;
  double heard_at_ = 0;
  std::shared_ptr<Remote> remote_;
  bool was_local_ = false;
  bool was_watching_ = false;
  bool swept_ = false;
  std::optional<pid_t> started_;
  int failed_starts_ = 0;
  bool told_of_suspension_ = false;
  std::map<std::vector<std::string>, OwnAgent> agents_;  // By what they may run.
};

}  // namespace trainbench::cli
