#include "coordinator/store/database.h"

#include <sqlite3.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/text.h"
#include "coordinator/store/erase_secrets.h"
#include "schema_text.h"

namespace trainbench::store {
namespace {

constexpr int kApplicationId = 0x54524E42;  // "TRNB"
constexpr int kVersion = kMigrations.size();
// This is longer than any query of ours may read.
constexpr int kBusyTimeoutMs = 20'000;
// Before this release, two connections could corrupt a write-ahead log.
constexpr int kLeastSqlite = 3'051'003;

SQLite::Database Open(const std::filesystem::path& file) {
  if (sqlite3_libversion_number() < kLeastSqlite) {
    throw Error(Concat("SQLite ", sqlite3_libversion(), " can corrupt a shared database"),
                "use 3.51.3 or later; check LD_PRELOAD and LD_LIBRARY_PATH");
  }
  // SQLite would not let the group write, whatever the umask. Its journals take this file's mode.
  mknod(file.c_str(), S_IFREG | 0666, 0);
  try {
    return {file.string(), SQLite::OPEN_READWRITE | SQLite::OPEN_CREATE | SQLite::OPEN_NOMUTEX,
            kBusyTimeoutMs};
  } catch (const SQLite::Exception& error) {
    throw Error(Concat("cannot open ", file.string(), ": ", error.what()), "check its permissions");
  }
}

}  // namespace

SQLite::Database OpenForReading(const std::filesystem::path& file) {
  return {file.string(), SQLite::OPEN_READONLY, kBusyTimeoutMs};
}

int CheckedVersion(SQLite::Database& connection, const char* advice_if_foreign) {
  const auto foreign = [&] {
    return Error(connection.getFilename() + " is not a trainbench database", advice_if_foreign);
  };
  const auto number = [&](const char* sql) { return connection.execAndGet(sql).getInt(); };
  try {
    if (number("SELECT count(*) FROM sqlite_schema") == 0) return 0;
  } catch (const SQLite::Exception& error) {
    if (error.getErrorCode() == SQLITE_NOTADB) throw foreign();
    throw;
  }
  if (number("PRAGMA application_id") != kApplicationId) throw foreign();
  const int version = number("PRAGMA user_version");
  if (version > kVersion) {
    throw Error(Concat(connection.getFilename(), " was written by a newer trainbench (schema ",
                       version, ", and this one knows ", kVersion, ")"),
                "upgrade trainbench");
  }
  return version;
}

bool IsOutdated(int version) { return version > 0 && version < kVersion; }

bool IsOnNetwork(const std::filesystem::path& directory) {
  // These are ext2 to ext4, XFS, Btrfs, ZFS, F2FS, bcachefs, tmpfs, ramfs and overlayfs. Any other
  // filesystem may be shared, and a rollback journal is safe on all.
  constexpr std::array<uint32_t, 9> kLocal = {0xEF53,     0x58465342, 0x9123683E,
                                              0x2FC12FC1, 0xF2F52010, 0xCA451A4E,
                                              0x01021994, 0x858458F6, 0x794C7630};
  struct statfs status{};
  return statfs(directory.c_str(), &status) != 0 ||
         std::ranges::count(kLocal, static_cast<uint32_t>(status.f_type)) == 0;
}

Database::Database(const std::filesystem::path& file) : file_(file), connection_(Open(file)) {
  Migrate();
}

Database::~Database() {
  statements_.clear();
  connection_.tryExec("ROLLBACK");
  // This fails while a user's own reader is connected; the log then stays, which loses nothing.
  sqlite3_busy_timeout(connection_.getHandle(), 500);
  connection_.tryExec("PRAGMA journal_mode = DELETE");
}

void Database::Migrate() {
  const int version = CheckedVersion(connection_);
  connection_.exec("PRAGMA foreign_keys = ON; PRAGMA synchronous = FULL");
  connection_.exec("PRAGMA cache_size = -65536");  // KiB. A long queue outgrows the default.
  if (version == kVersion) return;
  const bool has_secrets = version == 1 && HoldsSecrets(*this);
  // Free pages keep old rows, so those go first, and from then on whatever is deleted is zeroed.
  if (has_secrets) connection_.exec("PRAGMA secure_delete = ON; VACUUM");
  Begin();
  if (has_secrets) {
    const std::filesystem::path folder = file_.parent_path();
    EraseSecrets(*this, file_ == ResultsFile(folder) ? std::optional(folder) : std::nullopt);
  }
  std::vector<std::string> views;
  Read("SELECT name FROM sqlite_schema WHERE type = 'view'",
       [&](SQLite::Statement& row) { views.push_back(row.getColumn(0).getString()); });
  for (const std::string& view : views) {
    // Views that users added stay.
    if (std::string_view(kViews).find("CREATE VIEW " + view + " AS") != std::string_view::npos) {
      connection_.exec("DROP VIEW " + view);
    }
  }
  for (int next = version; next < kVersion; ++next) connection_.exec(kMigrations.at(next));
  connection_.exec(kViews);
  connection_.exec(
      Concat("PRAGMA application_id=", kApplicationId, ";PRAGMA user_version=", kVersion));
  Commit();
  if (has_secrets) connection_.tryExec("PRAGMA wal_checkpoint(TRUNCATE)");
}

void Database::PreferWriteAheadLog() {
  const bool rollback =
      IsOnNetwork(file_.parent_path()) || Environment("TRAINBENCH_JOURNAL") == "rollback";
  // Either mode is safe, so a change that a reader prevents is no failure.
  connection_.tryExec(rollback ? "PRAGMA journal_mode = DELETE" : "PRAGMA journal_mode = WAL");
}

bool Database::InTransaction() { return sqlite3_get_autocommit(connection_.getHandle()) == 0; }

void Database::Begin() {
  if (!InTransaction()) connection_.exec("BEGIN IMMEDIATE");
}

void Database::Commit() {
  if (InTransaction()) connection_.exec("COMMIT");
}

void Database::Rollback() {
  for (auto& [sql, statement] : statements_) {
    if (statement) statement->tryReset();
  }
  connection_.tryExec("ROLLBACK");  // A full disk may have rolled back already.
}

}  // namespace trainbench::store
