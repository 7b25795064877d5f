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
// moment and running the same code. It can only read beside a suspended holder of the lock, beside
// another user's coordinator, in a home that is not writable, and in an export given as the home.
// Calls ride out a coordinator's restart, for up to TRAINBENCH_PATIENCE seconds, and then throw
// Error.
class Client {
 public:
  explicit Client(Place place);
  ~Client();

  Table Query(const store::Query& query);
  // Unless a service or the request's jobs bring agents, starts one on this machine, and a
  // coordinator if there is none.
  void Submit(v1::CampaignRequest request);
  // Throws Error unless this user may start work in the home now. Submit calls it too.
  void AwaitTurn();
  bool Cancel(const std::string& campaign_id);
  // Shows progress until the campaign ends or `show` returns false. `show` may make other calls.
  void Watch(const std::string& campaign_id,
             const std::function<bool(const v1::WatchResponse&)>& show);

  // The file must not exist yet.
  void Export(const std::filesystem::path& file);
  // Merges another database. Returns what was done, in words.
  std::string Import(const std::filesystem::path& file, const std::string& site);

  // Returns whether the last call went through a coordinator.
  bool Live() const { return remote_ != nullptr; }
  // Returns whether that was one which no command started.
  bool HasService() const { return Live() && !was_local_; }
  // Returns whether there is a coordinator, even one that is suspended or another user's.
  bool MayBeServed() const;
  // A home cannot be queried before its first campaign.
  bool HasResults() const;
  bool CanWrite() const;
  bool IsExport() const;
  const std::filesystem::path& Home() const { return home_; }
  const Place& GetPlace() const { return place_; }

 private:
  // What a call does, depending on who holds the home's lock.
  struct Handlers {
    std::function<void(Remote&)> live;  // A coordinator holds it.
    std::function<void()> alone;        // We hold it.
    // We can neither have it nor call its holder. If this is empty, the call waits or fails.
    std::function<void()> beside;
  };

  // Calls the handler that applies, again and again while that throws Unreachable.
  void Reach(const Handlers& handlers);
  void Attempt(const Handlers& handlers);
  // Reads through a coordinator, or else with `direct` from the home's database.
  void Read(const std::function<void(Remote&)>& live, const std::function<void()>& direct);
  // Takes in what waits in the home, applies the change, and commits. We must hold the lock.
  void ChangeAlone(const std::function<void(server::Dispatcher&)>& change);
  // Does the same with no change, which is often much cheaper.
  void Sweep();
  void StartLocalCoordinator();
  std::filesystem::path ResultsFile() const;
  OwnAgent& AgentFor(const v1::CampaignRequest& request);
  v1::WatchResponse StoredProgress(const std::string& campaign_id) const;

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
  std::map<std::vector<std::string>, OwnAgent> agents_;  // The key is their arguments.
};

// Returns the id of the campaign with that id, start of an id, or name, and for "" of the latest.
// Throws InputError.
std::string FindCampaign(Client& client, const std::string& word);

}  // namespace trainbench::cli
