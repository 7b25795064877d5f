#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "common/base/event_loop.h"
#include "coordinator/server/dispatcher.h"
#include "coordinator/server/home_lock.h"

namespace trainbench::server {

// How a call ends, in terms that need no gRPC.
struct CallStatus {
  enum Code { kOk, kRefused, kStorageFailed, kTryAgain } code = kOk;
  std::string message;
};

// One end of a stream on which each message replaces the one before. Use it on the loop's thread.
template <typename Message>
class Outlet {
 public:
  virtual ~Outlet() = default;
  virtual void Send(Message message) = 0;
  // Ends the stream once the last message is written. It is safe to repeat.
  virtual void Close(const CallStatus& status) = 0;
};
using AgentOutlet = std::shared_ptr<Outlet<v1::SessionResponse>>;
using WatchOutlet = std::shared_ptr<Outlet<v1::WatchResponse>>;

// Joins the dispatcher to its peers: it gathers all that arrives into one commit, and answers
// only after it. Everything here runs on the loop's thread.
class Hub {
 public:
  using Reply = std::function<void(const CallStatus&)>;

  Hub(EventLoop& loop, HomeLock& lock, const std::filesystem::path& home, Timeouts timeouts);

  void FromAgent(const AgentOutlet& outlet, const v1::SessionRequest& request);
  void AgentGone(const AgentOutlet& outlet);

  // Applies the change, and replies once it is committed or has failed. A client's calls keep a
  // local coordinator alive.
  void ClientChange(const std::function<void(Dispatcher&)>& change, const Reply& reply);

  void Watch(const WatchOutlet& outlet, const std::string& campaign_id);
  void WatcherGone(const WatchOutlet& outlet);

  void NoteClient();
  // Returns how long there has been no client, no command's agent, and no work outside Slurm.
  double IdleSeconds() const;

  // Commits, closes all streams, and asks later callers to try again.
  void Close();
  // Returns why it has stopped the loop, which it does if it can never store again, or nothing.
  const std::string& Failure() const { return failure_; }

 private:
  void Change(const std::function<void(Dispatcher&)>& change, const Reply& reply);
  bool Busy() const;
  void Tick();
  void Commit();
  void Recover(const std::string& cause);
  void CloseStreams(const CallStatus& status);
  void SendProgress(const std::set<std::string>* only);
  void KeepLock();

  EventLoop& loop_;
  HomeLock& lock_;
  std::filesystem::path home_;
  store::Store store_;
  Dispatcher dispatcher_;

  std::map<AgentOutlet, std::string> incarnations_;
  std::map<std::string, AgentOutlet> sessions_;
  std::map<WatchOutlet, std::string> watchers_;
  std::vector<Reply> replies_;
  std::vector<std::filesystem::path> notices_;

  std::string failure_;
  bool commit_posted_ = false;
  bool closed_ = false;
  bool must_reload_ = false;
  double busy_at_;
  double renewed_at_;
  double swept_at_ = 0;
  double quiet_until_ = 0;
  Subscription ticker_;
};

}  // namespace trainbench::server
