#include "coordinator/server/hub.h"

#include <algorithm>
#include <array>

#include "common/base/process.h"
#include "common/base/program.h"
#include "coordinator/server/inbox.h"
#include "coordinator/store/database.h"

namespace trainbench::server {
namespace {

const CallStatus kClosing{CallStatus::kTryAgain, "the coordinator is shutting down"};

// SQLite has no code of its own for these, and no further try can succeed.
bool IsAboutSchema(const std::string& cause) {
  return std::ranges::any_of(
      std::array{"no such column", "no such table", "has no column named"},
      [&](const char* words) { return cause.find(words) != std::string::npos; });
}

}  // namespace

Hub::Hub(EventLoop& loop, HomeLock& lock, const std::filesystem::path& home, Timeouts timeouts)
    : loop_(loop),
      lock_(lock),
      home_(home),
      store_(store::ResultsFile(home), /*serving=*/true),
      dispatcher_(store_, home, timeouts, MonotonicSeconds()),
      busy_at_(MonotonicSeconds()),
      renewed_at_(busy_at_),
      ticker_(loop.Every(std::min(0.5, timeouts.lease_s / 10), [this] { Tick(); })) {
  loop.Post([this] { Tick(); });
}

void Hub::Change(const std::function<void(Dispatcher&)>& change, const Reply& reply) {
  if (closed_) return reply(kClosing);
  KeepLock();
  try {
    if (must_reload_) dispatcher_.Reload(MonotonicSeconds());
    must_reload_ = false;
    change(dispatcher_);
    replies_.push_back(reply);
  } catch (const InputError& error) {
    reply({CallStatus::kRefused, error.what()});
  } catch (const std::exception& error) {
    replies_.push_back(reply);
    return Recover(error.what());
  }
  if (!std::exchange(commit_posted_, true)) loop_.Post([this] { Commit(); });
}

void Hub::ClientChange(const std::function<void(Dispatcher&)>& change, const Reply& reply) {
  NoteClient();
  Change(change, reply);
}

void Hub::FromAgent(const AgentOutlet& outlet, const v1::SessionRequest& request) {
  const auto apply = [&](Dispatcher& dispatcher) {
    const double now = MonotonicSeconds();
    if (request.has_hello() && !incarnations_.contains(outlet)) {
      if (!dispatcher.Join(request.hello(), now)) {
        return outlet->Close(
            {CallStatus::kTryAgain,
             "waiting to see whether another agent named '" + request.hello().name() + "' lives"});
      }
      const std::string& id = incarnations_[outlet] = request.hello().incarnation();
      if (const AgentOutlet old = std::exchange(sessions_[id], outlet)) {
        incarnations_.erase(old);
        old->Close({CallStatus::kTryAgain, "the agent has a newer session"});
      }
      Log("agent " + request.hello().name() + " joined from " + request.hello().node().host());
    }
    const auto known = incarnations_.find(outlet);
    if (known == incarnations_.end() || !dispatcher.Hear(known->second, request, now)) {
      outlet->Close({CallStatus::kTryAgain, "the agent must say hello"});
    }
  };
  Change(apply, [outlet](const CallStatus& status) {
    if (status.code != CallStatus::kOk) outlet->Close(status);
  });
}

void Hub::AgentGone(const AgentOutlet& outlet) {
  const auto known = incarnations_.extract(outlet);
  if (!known) return;
  sessions_.erase(known.mapped());
  dispatcher_.Disconnect(known.mapped());
}

void Hub::Watch(const WatchOutlet& outlet, const std::string& campaign_id) {
  watchers_[outlet] = campaign_id;
  ClientChange([](Dispatcher&) {},
               [this, outlet, campaign_id](const CallStatus& status) {
                 if (status.code != CallStatus::kOk) return outlet->Close(status);
                 const std::set<std::string> only = {campaign_id};
                 SendProgress(&only);
               });
}

void Hub::WatcherGone(const WatchOutlet& outlet) {
  watchers_.erase(outlet);
  NoteClient();
}

void Hub::SendProgress(const std::set<std::string>* only) {
  for (const auto& [outlet, campaign_id] : watchers_) {
    if (only != nullptr && !only->contains(campaign_id)) continue;
    try {
      const v1::WatchResponse progress = dispatcher_.Progress(campaign_id);
      outlet->Send(progress);
      if (!scheduler::IsOpen(progress.state())) outlet->Close({});
    } catch (const InputError& error) {
      outlet->Close({CallStatus::kRefused, error.what()});
    } catch (const std::exception& error) {
      outlet->Close({CallStatus::kTryAgain, error.what()});
    }
  }
}

void Hub::Tick() {
  const double now = MonotonicSeconds();
  if (Busy()) busy_at_ = now;
  const bool sweeps = now - swept_at_ >= 1;  // The home may be a network filesystem.
  Change(
      [&](Dispatcher& dispatcher) {
        if (sweeps) {
          swept_at_ = now;
          notices_ = ApplyInbox(home_, dispatcher, now);
          dispatcher.PickUpSpools(now);
        }
        dispatcher.Tick(now);
      },
      [this, sweeps](const CallStatus& status) {
        // Each message costs CPU time on cores that a run may be using.
        if (status.code == CallStatus::kOk && sweeps) SendProgress(nullptr);
      });
}

void Hub::Commit() {
  commit_posted_ = false;
  if (must_reload_) return;
  KeepLock();
  Changes changes;
  try {
    changes = dispatcher_.Commit(MonotonicSeconds());
  } catch (const std::exception& error) {
    return Recover(error.what());
  }
  std::error_code ignored;
  for (const auto& notice : std::exchange(notices_, {})) std::filesystem::remove(notice, ignored);
  for (const std::string& id : changes.agents) {
    const auto session = sessions_.find(id);
    if (session == sessions_.end()) continue;
    if (auto orders = dispatcher_.Orders(id)) {
      session->second->Send(std::move(*orders));
    } else {
      // Either the agent has left and all its events are stored, or it is lost and must rejoin.
      v1::SessionResponse last;
      last.set_acknowledged(changes.removed[id]);
      session->second->Send(last);
      session->second->Close({CallStatus::kTryAgain, "the agent's lease has ended"});
    }
  }
  for (const Reply& reply : std::exchange(replies_, {})) reply({});
  if (!changes.campaigns.empty()) SendProgress(&changes.campaigns);
}

// Nothing uncommitted was acknowledged, so agents send it again when they reconnect.
void Hub::Recover(const std::string& cause) {
  const bool is_hopeless = IsAboutSchema(cause);
  const CallStatus status{
      CallStatus::kStorageFailed,
      "cannot store in " + store::ResultsFile(home_).string() + ": " + cause +
          (is_hopeless ? "; the file lacks a part of this release's schema, so move it away, or "
                         "choose another --home"
                       : "; free some space there, or stop the process that has locked the file")};
  const double now = MonotonicSeconds();
  if (is_hopeless) {
    failure_ = status.message;
    closed_ = true;
    loop_.Stop();
  } else if (now >= quiet_until_) {
    Log(status.message);
    quiet_until_ = now + 60;
  }
  notices_.clear();
  CloseStreams(status);
  for (const Reply& reply : std::exchange(replies_, {})) reply(status);
  store_.Rollback();
  must_reload_ = true;  // The next change does it, since reading can fail too.
}

void Hub::CloseStreams(const CallStatus& status) {
  for (const auto& [outlet, id] : std::exchange(incarnations_, {})) outlet->Close(status);
  sessions_.clear();
  if (!closed_) return;
  for (const auto& [outlet, id] : watchers_) outlet->Close(status);
}

// After a pause, this thread may wake before the one that renews the lock.
void Hub::KeepLock() {
  const double now = MonotonicSeconds();
  if (now - renewed_at_ < lock_.RenewSeconds()) return;
  renewed_at_ = now;
  lock_.RenewOrExit();
}

void Hub::NoteClient() { busy_at_ = MonotonicSeconds(); }

bool Hub::Busy() const {
  const auto is_local = [](const auto& entry) { return entry.second.jobs.empty(); };
  const auto is_a_commands = [](const auto& entry) {
    return entry.second.connected && !entry.second.hello.command_id().empty();
  };
  return std::ranges::any_of(dispatcher_.State().campaigns, is_local) ||
         std::ranges::any_of(dispatcher_.State().agents, is_a_commands);
}

double Hub::IdleSeconds() const { return Busy() ? 0 : MonotonicSeconds() - busy_at_; }

void Hub::Close() {
  Commit();
  closed_ = true;
  ticker_.reset();
  CloseStreams(kClosing);
}

}  // namespace trainbench::server
