#include "coordinator/cli/client.h"

#include <fcntl.h>
#include <unistd.h>

#include <iostream>

#include "common/core/process.h"
#include "common/core/quantities.h"
#include "common/core/text.h"
#include "coordinator/cli/remote.h"
#include "coordinator/server/dispatcher.h"
#include "coordinator/server/home_lock.h"
#include "coordinator/server/inbox.h"
#include "coordinator/server/local_context.h"
#include "coordinator/store/database.h"
#include "coordinator/store/queries.h"
#include "coordinator/store/transfer.h"

namespace trainbench::cli {
namespace {

namespace fs = std::filesystem;

// Long enough for a dead coordinator's record to go stale.
constexpr double kPatienceSeconds = server::HomeLock::kStaleSeconds + 30;
constexpr double kQuietWaitSeconds = 5;

std::string LastLine(const fs::path& file) {
  return Split(Trim(ReadFile(file).value_or("")), '\n').back();
}

double PatienceSeconds() {
  const auto text = Environment("TRAINBENCH_PATIENCE");
  if (!text) return kPatienceSeconds;
  const auto seconds = ParseNumber<double>(*text);  // Which may be 0.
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

void Client::Attempt(const std::function<void(Remote&)>& live, const std::function<void()>& alone) {
  if (started_ && PeekExit(*started_)) {
    // It lost the race to another, or cannot start, or has served and ended.
    if (Reap(*std::exchange(started_, std::nullopt)).code != 0) ++failed_starts_;
  }
  if (!remote_ && place_.connect.empty() && !started_) {
    if (const auto lock = server::HomeLock::TryAcquire(home_, "client")) return alone();
  }
  if (!remote_) {
    const auto connection =
        ReadConnection(place_.connect.empty() ? ConnectionFile(home_) : fs::path(place_.connect));
    if (!connection) {
      const auto owner = server::HomeLock::LastOwner(home_).value_or(server::HomeLock::Owner{});
      throw Unreachable(Concat(home_.string(), " is held by process ", owner.pid, " on ",
                               owner.host, ", which does not serve it"),
                        "");
    }
    remote_ = std::make_shared<Remote>(*connection);
    was_local_ = !remote_->Greeting().local_context().empty();
    swept_ = false;  // If it dies, it may leave a journal to roll back.
  }
  const std::shared_ptr<Remote> held = remote_;  // A call within a watch may replace it.
  live(*held);
}

void Client::Reach(const std::function<void(Remote&)>& live, const std::function<void()>& alone) {
  heard_at_ = MonotonicSeconds();
  for (bool told = false;;) {
    try {
      return Attempt(live, alone);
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
  dispatcher.ServeNoAgents();
  dispatcher.PickUpSpools(now);
  const std::vector<fs::path> notices = server::ApplyInbox(home_, dispatcher, now);
  dispatcher.Settle(now);
  for (const fs::path& notice : notices) fs::remove(notice);
  swept_ = true;
  change(dispatcher);
  dispatcher.Settle(now);
}

bool Client::IsReadOnly() const {
  return place_.connect.empty() && fs::exists(store::ResultsFile(home_)) &&
         access(home_.c_str(), W_OK) != 0;
}

Table Client::Query(const store::Query& query) {
  if (place_.connect.empty() && !fs::is_directory(home_)) {
    throw InputError("there are no results in " + home_.string(),
                     "start with `trainbench run`, or name another --home");
  }
  if (IsReadOnly()) return store::RunQuery(store::ResultsFile(home_), query);
  Table table;
  Reach([&](Remote& remote) { table = remote.Query(query); },
        [&] {
          if (!swept_) ChangeAlone([](server::Dispatcher&) {});
          table = store::RunQuery(store::ResultsFile(home_), query);
        });
  return table;
}

void Client::StartLocalCoordinator() {
  const fs::path log_file = home_ / "coordinator.log";
  if (failed_starts_ > 1) throw Error("cannot start a coordinator", LastLine(log_file));
  if (!swept_) ChangeAlone([](server::Dispatcher&) {});  // A bad database is reported from here.
  fs::remove(ConnectionFile(home_));
  std::error_code absent;
  const bool large = fs::file_size(log_file, absent) > (1 << 20);
  const Descriptor log(open(
      log_file.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | (large ? O_TRUNC : 0), 0644));
  if (!log) throw SystemError("write " + log_file.string());
  started_ = Spawn({.arguments = {SiblingProgram("trainbench-coordinator"), "--local", "--home",
                                  home_, "--cache", CacheDirectory(place_.cache)},
                    .descriptors = {{STDERR_FILENO, log.Get()}}});
  throw Unreachable("the local coordinator has not started; see " + log_file.string(), "");
}

void Client::Submit(const v1::CampaignRequest& request) {
  if (!request.jobs().empty()) {  // They bring the coordinator, so none is started here.
    v1::Notice notice;
    *notice.mutable_submit() = request;
    server::PostNotice(home_, notice);
    return Reach([&](Remote& remote) { remote.Submit(request); },
                 [&] { ChangeAlone([&](auto& dispatcher) { dispatcher.Submit(request); }); });
  }
  const auto live = [&](Remote& remote) {
    const v1::PingResponse& greeting = remote.Greeting();
    if (was_local_ && !started_ && place_.connect.empty() &&
        greeting.local_context() != server::LocalContext(place_.cache)) {
      if (!greeting.busy() && MonotonicSeconds() - heard_at_ < 2 * kQuietWaitSeconds) {
        throw Unreachable("an earlier command's agent, with other cores or settings, is leaving",
                          "");
      }
      std::cerr << "warning: this runs on the agent that an earlier command started, with that "
                   "command's cores, GPUs, cache, environment and allowed scripts\n";
    }
    remote.Submit(request);
  };
  Reach(live, [this] { StartLocalCoordinator(); });
}

bool Client::Cancel(const std::string& campaign_id) {
  bool cancelled = false;
  Reach(
      [&](Remote& remote) { cancelled = remote.Cancel(campaign_id); },
      [&] { ChangeAlone([&](auto& dispatcher) { cancelled = dispatcher.Cancel(campaign_id); }); });
  return cancelled;
}

void Client::Watch(const std::string& campaign_id,
                   const std::function<bool(const v1::WatchResponse&)>& show) {
  bool watching = true;
  const auto update = [&](const v1::WatchResponse& progress) {
    watching = show(progress) && progress.state() == "open";
    was_watching_ = true;
    return watching;
  };
  while (watching) {
    std::optional<v1::WatchResponse> stored;
    const auto alone = [&] {
      bool by_slurm = false;
      ChangeAlone([&](server::Dispatcher& dispatcher) {
        stored = dispatcher.Progress(campaign_id);
        const auto open = dispatcher.State().campaigns.find(campaign_id);
        by_slurm = open != dispatcher.State().campaigns.end() && !open->second.jobs.empty();
      });
      // Slurm's jobs bring their own coordinator. Someone else's service is not ours to replace.
      if (by_slurm || stored->state() != "open") return;
      stored.reset();
      if (was_local_) StartLocalCoordinator();
      throw Unreachable("no coordinator serves " + home_.string(), "");
    };
    Reach([&](Remote& remote) { remote.Watch(campaign_id, update); }, alone);
    if (stored && update(*stored)) SleepSeconds(1);
  }
}

void Client::Export(const fs::path& file) {
  if (fs::exists(fs::symlink_status(file))) {
    throw InputError(file.string() + " exists", "remove it, or choose another name");
  }
  Query(store::FindCampaigns(""));  // It says when there is nothing to export.
  store::ScratchFile copy(fs::absolute(file).parent_path());
  const auto direct = [&] {
    copy.Clear();
    store::Snapshot(store::ResultsFile(home_), copy);
  };
  const auto alone = [&] {
    ChangeAlone([](server::Dispatcher&) {});
    direct();
  };
  IsReadOnly() ? direct() : Reach([&](Remote& remote) { remote.Export(copy); }, alone);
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
  store::PrepareImport(copy, site);
  store::Store::Merged merged;
  const auto live = [&](Remote& remote) {
    std::tie(merged.added, merged.known) = remote.Import(copy, site);
  };
  Reach(live, [&] { ChangeAlone([&](auto& to) { merged = to.Import(copy.Path(), site); }); });
  return Concat("imported ", merged.added, merged.added == 1 ? " run; " : " runs; ", merged.known,
                merged.known == 1 ? " was" : " were", " here already");
}

}  // namespace trainbench::cli
