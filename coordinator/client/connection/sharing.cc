// It also has the methods of Client that say what this user can do with the home.
#include "coordinator/client/connection/sharing.h"

#include <pwd.h>
#include <sqlite3.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/process.h"
#include "common/base/text.h"
#include "common/protocol/connection.h"
#include "coordinator/client/connection/client.h"
#include "coordinator/server/home_lock.h"
#include "coordinator/store/database.h"

namespace trainbench::cli {
namespace {

namespace fs = std::filesystem;

std::string NameOf(uid_t user) {
  const passwd* entry = getpwuid(user);
  return entry != nullptr ? ValidUtf8(entry->pw_name) : std::to_string(user);
}

}  // namespace

std::string UserName() { return NameOf(getuid()); }

std::optional<Error> WriteRefusal(const fs::path& home) {
  std::error_code ignored;
  if (fs::is_regular_file(home, ignored)) {
    return Error(home.string() + " is a file, which can only be read", "name a folder as --home");
  }
  for (const char* name : {"", "results.db", "lock", "owners", "inbox", "spool", "slurm",
                           "transfers", "coordinator.log"}) {
    const fs::path path = *name == '\0' ? home : home / name;
    if (access(path.c_str(), W_OK) == 0 || errno == ENOENT) continue;
    return SystemError("write " + path.string(),
                       "choose a --home of your own, or ask its owner to open this one to your "
                       "group with `chmod -R g+w`");
  }
  return std::nullopt;
}

std::optional<std::string> OtherServer(const fs::path& home) {
  const fs::path file = ConnectionFile(home);
  struct stat status{};
  if (stat(file.c_str(), &status) != 0 || status.st_uid == getuid() ||
      access(file.c_str(), R_OK) == 0 || errno != EACCES) {
    return std::nullopt;
  }
  return NameOf(status.st_uid);
}

Table QueryAsGuest(const fs::path& file, const store::Query& query) {
  constexpr double kSettlingSeconds = 2;
  store::QueryLimits limits;
  // A long query must not hold up a coordinator.
  if (fs::exists(ConnectionFile(file.parent_path())))
    limits.folder_for_copy = fs::temp_directory_path();
  for (const double start = MonotonicSeconds();; SleepSeconds(0.05)) {
    try {
      return store::RunQuery(file, query, limits);
    } catch (const SQLite::Exception& error) {
      // Only a writer can make the log's index or roll back, as a starting coordinator soon does.
      const int code = error.getErrorCode();
      if (code != SQLITE_READONLY && code != SQLITE_CANTOPEN) throw;
      if (MonotonicSeconds() - start < kSettlingSeconds) continue;
      throw Error(
          file.string() +
              " was not closed properly, and only a user who can write to it can repair that",
          "ask its owner to run `trainbench status`");
    }
  }
}

bool Client::IsExport() const {
  std::error_code ignored;
  return fs::is_regular_file(home_, ignored);
}

fs::path Client::ResultsFile() const { return IsExport() ? home_ : store::ResultsFile(home_); }

bool Client::HasResults() const {
  return !place_.connect.empty() || access(ResultsFile().c_str(), F_OK) == 0 || errno == EACCES;
}

bool Client::CanWrite() const { return !place_.connect.empty() || !WriteRefusal(home_); }

bool Client::MayBeServed() const {
  if (Live() || told_of_suspension_) return true;
  if (home_.empty() || (CanWrite() && !OtherServer(home_))) return false;
  const auto owner = server::HomeLock::LastOwner(home_);
  return owner && owner->role == "coordinator";
}

void Client::AwaitTurn() {
  if (!place_.connect.empty()) return;
  if (const auto refusal = WriteRefusal(home_)) throw Error(*refusal);
  if (!HasResults()) return;
  // Another user's agents could not join a coordinator of ours, nor ours one of theirs.
  const Table others =
      Query({"SELECT campaign_id, request ->> '$.submitted_by' AS user FROM campaigns "
             "WHERE state = 'open' AND user <> ?1 LIMIT 1",
             {UserName()}});
  if (Live()) return;
  if (!others.rows.empty()) {
    const std::string id = TextOf(others.rows[0][0]);
    throw Error(Concat("the user ", TextOf(others.rows[0][1]), " is using ", home_.string(),
                       " for campaign ", id),
                "wait with `trainbench watch " + id +
                    "`, cancel it if it was abandoned, or choose another --home");
  }
  // An idle coordinator soon ends. One that died has left a file that would stop our agents.
  if (OtherServer(home_))
    Reach({.live = [](Remote&) {}, .alone = [&] { fs::remove(ConnectionFile(home_)); }});
}

}  // namespace trainbench::cli
