#pragma once

#include <SQLiteCpp/Database.h>
#include <SQLiteCpp/Statement.h>

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <unordered_map>

namespace trainbench::store {

// The one connection that writes a results file. Only the holder of the home's lock may open it.
// Only one thread may use it at a time.
class Database {
 public:
  // Creates or migrates the file. Throws Error for a foreign or newer one, and leaves it alone.
  explicit Database(const std::filesystem::path& file);
  // Drops what is not committed, and leaves the file in rollback mode, so that it opens read-only.
  ~Database();

  // Uses a write-ahead log, unless the file is on a network filesystem or TRAINBENCH_JOURNAL is
  // "rollback". Readers then do not hold up the writer.
  void PreferWriteAheadLog();

  // `sql` is a literal, whose statement is kept. Empty text and std::nullopt are bound as NULL.
  // The first write begins a transaction.
  template <typename... Values>
  void Write(const char* sql, const Values&... values) {
    Begin();
    Prepare(sql, values...).exec();
  }

  // Calls visit(statement) for each row.
  template <typename Visit, typename... Values>
  void Read(const char* sql, Visit visit, const Values&... values) {
    SQLite::Statement& statement = Prepare(sql, values...);
    while (statement.executeStep()) visit(statement);
    statement.reset();
  }

  // Returns get(statement) for the one row, if there is one.
  template <typename Get, typename... Values>
  auto Find(const char* sql, Get get, const Values&... values) {
    std::optional<std::invoke_result_t<Get, SQLite::Statement&>> found;
    Read(sql, [&](SQLite::Statement& row) { found = get(row); }, values...);
    return found;
  }

  template <typename... Values>
  bool Exists(const char* sql, const Values&... values) {
    return Find(sql, [](SQLite::Statement&) { return true; }, values...).has_value();
  }

  int64_t LastRow() const { return connection_.getLastInsertRowid(); }

  void Begin();
  // Returns once the writes would survive a power cut.
  void Commit();
  void Rollback();

  SQLite::Database& Connection() { return connection_; }

 private:
  template <typename... Values>
  SQLite::Statement& Prepare(const char* sql, const Values&... values) {
    auto& statement = statements_[sql];
    if (!statement) statement = std::make_unique<SQLite::Statement>(connection_, sql);
    statement->tryReset();
    [[maybe_unused]] int index = 0;
    (Bind(*statement, ++index, values), ...);
    return *statement;
  }

  template <typename Value>
  static void Bind(SQLite::Statement& statement, int index, const Value& value) {
    if constexpr (std::is_integral_v<Value>) {
      statement.bind(index, static_cast<int64_t>(value));
    } else if constexpr (std::is_floating_point_v<Value>) {
      statement.bind(index, value);
    } else if constexpr (requires { value.has_value(); }) {
      value ? Bind(statement, index, *value) : statement.bind(index);
    } else {
      const std::string& text = value;
      text.empty() ? statement.bind(index) : statement.bind(index, text);
    }
  }

  bool InTransaction();
  void Migrate();

  std::filesystem::path file_;
  SQLite::Database connection_;
  std::unordered_map<const char*, std::unique_ptr<SQLite::Statement>> statements_;
};

// Opens a separate connection, which waits for a writer. Throws SQLite::Exception.
SQLite::Database OpenForReading(const std::filesystem::path& file);

// Returns the schema version, which is 0 for an empty file. Throws Error if it is foreign or newer.
int CheckedVersion(SQLite::Database& connection,
                   const char* advice_if_foreign = "move it away, or choose another --home");

// Returns whether the directory is on a filesystem that other hosts may share.
bool IsOnNetwork(const std::filesystem::path& directory);

// Returns whether a database of that version needs a migration.
bool IsOutdated(int version);

inline std::filesystem::path ResultsFile(const std::filesystem::path& home) {
  return home / "results.db";
}

}  // namespace trainbench::store
