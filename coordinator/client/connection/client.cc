#include "coordinator/client/connection/client.h"

#include <unistd.h>

#include <iostream>

#include "common/base/process.h"
#include "common/base/quantities.h"
#include "common/base/text.h"
#include "common/protocol/secrets.h"
#include "common/protocol/spool.h"
#include "coordinator/client/connection/interruption.h"
#include "coordinator/client/connection/remote.h"
#include "coordinator/client/connection/sharing.h"
#include "coordinator/server/dispatcher.h"
#include "coordinator/server/home_lock.h"
#include "coordinator/server/inbox.h"
#include "coordinator/store/database.h"
#include "coordinator/store/queries.h"

namespace trainbench::cli {
namespace {

namespace fs = std::filesystem;

// This is long enough for a dead coordinator's record to go stale.
constexpr double kPatienceSeconds = server::HomeLock::kStaleSeconds + 30;
constexpr double kQuietWaitSeconds = 5;

double PatienceSeconds() {
  const auto text = Environment("TRAINBENCH_PATIENCE");
  if (!text) return kPatienceSeconds;
  const auto seconds = ParseNumber<double>(*text);  // Unlike a duration, it may be 0.
  return seconds ? *seconds : ParseSeconds("TRAINBENCH_PATIENCE", *text);
}

}  // namespace

Client::Client(Place place)
    : place_(std::move(place)),
      home_(place_.connect.empty() ? HomeDirectory(place_.home) : fs::path()),
      patience_s_(PatienceSeconds()) {
  if (!place_.connect.empty() && !ReadConnection(place_.connect)) {
    throw InputError("there is no file " + place_.connect,
                     "copy connection.json from the coordinator's home");
  }
}

Client::~Client() = default;

void Client::Attempt(const Handlers& handlers) {
  if (started_ && PeekExit(*started_)) {
    // It lost the race to another, or cannot start, or has served and ended.
    if (Reap(*std::exchange(started_, std::nullopt)).code != 0) ++failed_starts_;
  }
  if (!remote_ && place_.connect.empty() && !started_) {
    if (const auto refusal = WriteRefusal(home_)) {
      if (!handlers.beside) throw Error(*refusal);
      return handlers.beside();
    }
    if (const auto lock = server::HomeLock::TryAcquire(home_, "client")) return handlers.alone();
    if (const auto owner = server::HomeLock::SilentOwner(home_)) {
      const std::string cause = Concat("the ", owner->role, " that is using this home (process ",
                                       owner->pid, " on ", owner->host, ") is suspended or hangs");
      if (!handlers.beside) throw Unreachable(cause, "resume or end it, or its Slurm job");
      if (!std::exchange(told_of_suspension_, true)) {
        std::cerr << "note: " << EscapeForTerminal(cause) << "; reading what it has stored\n";
      }
      return handlers.beside();
    }
  }
  if (const auto user = remote_ || home_.empty() ? std::nullopt : OtherServer(home_)) {
    if (handlers.beside) return handlers.beside();
    throw Unreachable("a coordinator of the user " + *user + " serves " + home_.string(),
                      "wait until it has ended, or choose another --home");
  }
  if (!remote_) {
    const auto connection =
        ReadConnection(place_.connect.empty() ? ConnectionFile(home_) : fs::path(place_.connect));
    if (!connection) {
      const auto owner = server::HomeLock::LastOwner(home_).value_or(server::HomeLock::Owner{});
      throw Unreachable(Concat(home_.string(), " is in use by process ", owner.pid, " on ",
                               owner.host, ", which does not serve it"),
                        "");
    }
    remote_ = std::make_shared<Remote>(*connection);
    was_local_ = remote_->Greeting().local();
    swept_ = false;  // If it dies, it may leave a journal to roll back.
  }
  const std::shared_ptr<Remote> held = remote_;  // A call within a watch may replace it.
  handlers.live(*held);
}

void Client::Reach(const Handlers& handlers) {
  heard_at_ = MonotonicSeconds();
  for (bool told = false;;) {
    try {
      return Attempt(handlers);
    } catch (const Unreachable& error) {
      remote_.reset();
      // The time for which this process was itself suspended does not count.
      if (std::exchange(was_watching_, false)) heard_at_ = MonotonicSeconds();
      const double waited = MonotonicSeconds() - heard_at_;
      if (waited > patience_s_) {
        throw Error(error.what(), "check that the coordinator runs and can be reached from here");
      }
      if (waited > kQuietWaitSeconds && !std::exchange(told, true)) {
        std::cerr << EscapeForTerminal(error.what()) << "; trying again\n";
      }
      SleepSeconds(waited < 2 ? 0.02 : 0.25);
    }
  }
}

void Client::ChangeAlone(const std::function<void(server::Dispatcher&)>& change) {
  const double now = MonotonicSeconds();
  store::Store store(store::ResultsFile(home_), /*serving=*/false);
  server::Dispatcher dispatcher(store, home_, {}, now);
  dispatcher.PickUpSpools(now);
  const std::vector<fs::path> notices = server::ApplyInbox(home_, dispatcher, now);
  dispatcher.Commit(now);
  for (const fs::path& notice : notices) fs::remove(notice);
  swept_ = true;
  change(dispatcher);
  dispatcher.Commit(now);
}

void Client::Sweep() {
  std::error_code absent;
  if (!ListSpools(home_).empty() ||
      (fs::exists(home_ / "inbox") && !fs::is_empty(home_ / "inbox", absent))) {
    return ChangeAlone([](server::Dispatcher&) {});
  }
  // Loading the open campaigns would cost more than most queries. Opening migrates and rolls back.
  const store::Database opened(store::ResultsFile(home_));
  swept_ = true;
}

void Client::Read(const std::function<void(Remote&)>& live, const std::function<void()>& direct) {
  if (place_.connect.empty()) {
    const bool absent = access(ResultsFile().c_str(), R_OK) != 0;
    if (absent && errno == EACCES) {
      throw SystemError("read " + ResultsFile().string(),
                        "ask its owner for access, or name another --home");
    }
    if (absent && (!fs::is_directory(home_) || !CanWrite())) {
      throw InputError("there are no results in " + home_.string(),
                       "start with `trainbench run`, or name another --home");
    }
  }
  const auto alone = [&] {
    if (!swept_) Sweep();
    direct();
  };
  Reach({live, alone, direct});
}

Table Client::Query(const store::Query& query) {
  Table table;
  Read([&](Remote& remote) { table = remote.Query(query); },
       [&] { table = QueryAsGuest(ResultsFile(), query); });
  return table;
}

void Client::StartLocalCoordinator() {
  if (failed_starts_ > 1) throw Error("cannot start a coordinator", LastLocalLogLine(home_));
  if (!swept_) Sweep();  // This reports a bad database better than the coordinator's log would.
  fs::remove(ConnectionFile(home_));
  const Descriptor log = OpenLocalLog(home_);
  started_ =
      Spawn({.arguments = {SiblingProgram("trainbench-coordinator"), "--local", "--home", home_},
             .descriptors = {{STDERR_FILENO, log.Get()}}});
  throw Unreachable("the local coordinator has not started; see " + LocalLogFile(home_).string(),
                    "");
}

OwnAgent& Client::AgentFor(const v1::CampaignRequest& request) {
  Words arguments = AgentPermissions(request);
  arguments.push_back("--cache=" + CacheDirectory(place_.cache).string());
  if (!place_.connect.empty()) arguments.push_back("--connect=" + place_.connect);
  const fs::path home = HomeDirectory(place_.home);
  std::error_code ignored;  // Opening the log reports it.
  fs::create_directories(home, ignored);
  OwnAgent& agent = agents_.try_emplace(arguments, home, arguments).first->second;
  if (!agent.KeepRunning()) throw Error("cannot start an agent", LastLocalLogLine(home));
  return agent;
}

void Client::Submit(v1::CampaignRequest request) {
  CatchInterruptions();
  // A plan or a verdict starts no work, and is worth keeping after Ctrl-C.
  const bool has_work = !request.sweeps().empty();
  if (has_work) RefuseIfInterrupted();
  if (has_work) AwaitTurn();
  if (const auto refusal = home_.empty() ? std::nullopt : WriteRefusal(home_))
    throw Error(*refusal);
  request.clear_command_id();
  request.set_submitted_by(UserName());
  ConcealSecrets(request);  // The inbox's file is private only if its secrets are set apart.

  // Jobs bring the coordinator, and only work needs one, so none is started here.
  if (!request.jobs().empty() || !has_work) {
    v1::Notice notice;
    *notice.mutable_submit() = request;
    if (place_.connect.empty()) server::PostNotice(home_, notice);
    return Reach({.live = [&](Remote& remote) { remote.Submit(request); },
                  .alone = [&] { ChangeAlone([&](auto& to) { to.Submit(request); }); },
                  .beside = [] {}});
  }
  const auto live = [&](Remote& remote) {
    request.set_command_id(was_local_ ? AgentFor(request).CommandId() : "");
    while (!remote.Submit(request)) {
      SleepSeconds(0.02);
      RefuseIfInterrupted();
      AgentFor(request);
    }
  };
  Reach({.live = live, .alone = [this] { StartLocalCoordinator(); }});
}

bool Client::Cancel(const std::string& campaign_id) {
  bool cancelled = false;
  Reach({.live = [&](Remote& remote) { cancelled = remote.Cancel(campaign_id); },
         .alone = [&] { ChangeAlone([&](auto& to) { cancelled = to.Cancel(campaign_id); }); }});
  return cancelled;
}

v1::WatchResponse Client::StoredProgress(const std::string& campaign_id) const {
  const Table stored = QueryAsGuest(ResultsFile(), store::Standing(campaign_id));
  v1::WatchResponse progress;
  progress.set_state(Name(scheduler::CampaignState::kOpen));
  if (stored.rows.empty()) return progress;  // The campaign still waits in the inbox.
  progress.set_state(TextOf(stored.rows[0][0]));
  progress.set_ended_runs(NumberOf(stored.rows[0][1]).value_or(0));
  progress.set_planned_runs(NumberOf(stored.rows[0][2]).value_or(0));
  return progress;
}

void Client::Watch(const std::string& campaign_id,
                   const std::function<bool(const v1::WatchResponse&)>& show) {
  bool watching = true;
  const auto update = [&](const v1::WatchResponse& progress) {
    watching = show(progress) && scheduler::IsOpen(progress.state());
    was_watching_ = true;
    for (auto& [arguments, agent] : agents_) {
      if (watching && was_local_) agent.KeepRunning();
    }
    return watching;
  };
  while (watching) {
    std::optional<v1::WatchResponse> stored;
    const auto alone = [&] {
      bool by_command = false;
      ChangeAlone([&](server::Dispatcher& dispatcher) {
        const auto open = dispatcher.State().campaigns.find(campaign_id);
        // Slurm's jobs bring their own coordinator, so stored progress will do meanwhile.
        if (open == dispatcher.State().campaigns.end() || !open->second.jobs.empty()) {
          stored = dispatcher.Progress(campaign_id);
        } else {
          by_command = !open->second.request.command_id().empty();
        }
      });
      if (stored) return;
      if (was_local_ || by_command) StartLocalCoordinator();  // We never replace a service.
      throw Unreachable("no coordinator serves " + home_.string(), "");
    };
    Reach({.live = [&](Remote& remote) { remote.Watch(campaign_id, update); },
           .alone = alone,
           .beside = [&] { stored = StoredProgress(campaign_id); }});
    if (stored && update(*stored)) SleepSeconds(1);
  }
}

std::string FindCampaign(Client& client, const std::string& word) {
  const Table found = client.Query(store::FindCampaigns(word));
  if (found.rows.size() == 1) return TextOf(found.rows[0][0]);
  if (word.empty()) throw InputError("there is no campaign yet", "start with `trainbench run`");
  throw InputError(
      (found.rows.empty() ? "no campaign matches '" : "several campaigns match '") + word + "'",
      "see `trainbench status`");
}

}  // namespace trainbench::cli
