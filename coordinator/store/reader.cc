#include "coordinator/store/reader.h"

#include <SQLiteCpp/Backup.h>
#include <sqlite3.h>

#include <ctime>

#include "common/base/error.h"
#include "common/base/process.h"
#include "common/base/text.h"
#include "coordinator/store/database.h"
#include "coordinator/store/transfer.h"

namespace trainbench::store {
namespace {

// Each row must fit into one message.
constexpr int kMostRowBytes = 3 << 20;
constexpr size_t kBytesForEachCell = 40;
// A writer waits at most this long for one reader.
constexpr double kLongestHoldSeconds = 0.5;

int AllowOnlyReading(void* /*unused*/, int action, const char* first, const char* second,
                     const char* /*database*/, const char* /*view*/) {
  switch (action) {
    case SQLITE_SELECT:
    case SQLITE_READ:
    case SQLITE_RECURSIVE:
      return SQLITE_OK;
    case SQLITE_FUNCTION:
      return Lowercase(second) == "load_extension" || Lowercase(second) == "fts3_tokenizer"
                 ? SQLITE_DENY
                 : SQLITE_OK;
    case SQLITE_PRAGMA:
      return Lowercase(first) == "table_info" ? SQLITE_OK : SQLITE_DENY;
    default:
      return SQLITE_DENY;
  }
}

Cell CellOf(sqlite3_stmt* statement, int column, TextPool& texts) {
  switch (sqlite3_column_type(statement, column)) {
    case SQLITE_NULL:
      return {};
    case SQLITE_INTEGER:
      return static_cast<int64_t>(sqlite3_column_int64(statement, column));
    case SQLITE_FLOAT:
      return sqlite3_column_double(statement, column);
    default:
      const auto* bytes = static_cast<const char*>(sqlite3_column_blob(statement, column));
      return texts.Of(
          column, ValidUtf8({bytes, static_cast<size_t>(sqlite3_column_bytes(statement, column))}));
  }
}

InputError NotAllowed() {
  return {"the query is not allowed, since it does more than read", "use SELECT"};
}

[[noreturn]] void Refuse(sqlite3* handle, const QueryLimits& limits) {
  const std::string words = sqlite3_errmsg(handle);
  const int code = sqlite3_errcode(handle);
  if (code == SQLITE_INTERRUPT) {
    throw InputError(Concat("the query took more than ", limits.seconds, " s"),
                     "narrow it, or run it in sqlite3 on a copy of the database");
  }
  if (code == SQLITE_AUTH || code == SQLITE_READONLY || words.starts_with("not authorized") ||
      words.starts_with("cannot modify")) {
    throw NotAllowed();
  }
  if (code != SQLITE_ERROR && code != SQLITE_TOOBIG) throw Error("cannot read the database", words);
  throw InputError("bad query: " + words, "`trainbench sql --help` lists the views");
}

double ThreadCpuSeconds() {
  timespec used{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
  return used.tv_sec + used.tv_nsec / 1e9;
}

Table Read(sqlite3* handle, const Query& query, const QueryLimits& limits) {
  const char* rest = query.sql.c_str();
  const auto next_statement = [&] {
    sqlite3_stmt* prepared = nullptr;
    if (sqlite3_prepare_v2(handle, rest, -1, &prepared, &rest) != SQLITE_OK) Refuse(handle, limits);
    return std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)>(prepared, sqlite3_finalize);
  };
  const auto statement = next_statement();
  if (!statement || next_statement()) throw InputError("give exactly one SQL statement", "");
  if (sqlite3_stmt_readonly(statement.get()) == 0) throw NotAllowed();  // Stops VACUUM INTO.
  for (size_t i = 0; i < query.parameters.size(); ++i) {
    sqlite3_bind_text(statement.get(), i + 1, query.parameters[i].c_str(), -1, nullptr);
  }

  Table table;
  const int columns = sqlite3_column_count(statement.get());
  for (int i = 0; i < columns; ++i) {
    table.columns.push_back(ValidUtf8(sqlite3_column_name(statement.get(), i)));
  }
  size_t bytes = 0;
  TextPool texts;
  for (int code; (code = sqlite3_step(statement.get())) != SQLITE_DONE;) {
    if (code != SQLITE_ROW) Refuse(handle, limits);
    Row& row = table.rows.emplace_back();
    row.reserve(columns);
    size_t row_bytes = columns * kBytesForEachCell;
    for (int i = 0; i < columns; ++i) {
      const Cell& cell = row.emplace_back(CellOf(statement.get(), i, texts));
      if (cell.GetKind() == Cell::Kind::kText) row_bytes += cell.Text().size();
    }
    bytes += row_bytes;
    if ((query.bounded && (table.rows.size() > limits.rows || bytes > limits.bytes)) ||
        row_bytes > kMostRowBytes) {
      throw InputError(
          Concat("the answer has more than ", limits.rows, " rows, ", FormatBytes(limits.bytes),
                 ", or ", FormatBytes(kMostRowBytes), " in a row"),
          "narrow the query, or run it in sqlite3 on a copy of the database");
    }
  }
  return table;
}

}  // namespace

Table ReadTable(sqlite3* connection, const Query& query) { return Read(connection, query, {}); }

Table RunQuery(const std::filesystem::path& file, const Query& query, const QueryLimits& limits) {
  SQLite::Database connection = OpenForReading(file);
  if (IsOutdated(CheckedVersion(connection))) {
    // Anyone who may write the file has migrated it by now, so we may not, and migrate a copy.
    const ScratchFile copy(std::filesystem::temp_directory_path());
    Snapshot(file, copy);
    return RunQuery(copy.Path(), query, limits);
  }
  const bool holds_writer = !limits.folder_for_copy.empty() &&
                            connection.execAndGet("PRAGMA journal_mode").getString() != "wal";
  sqlite3* handle = connection.getHandle();
  sqlite3_limit(handle, SQLITE_LIMIT_LENGTH, kMostRowBytes);
  sqlite3_set_authorizer(handle, AllowOnlyReading, nullptr);
  sqlite3_limit(handle, SQLITE_LIMIT_ATTACHED, 0);
  bool yields = false;
  std::function<bool()> must_end = [&, cpu = ThreadCpuSeconds(), start = MonotonicSeconds()] {
    yields = holds_writer && MonotonicSeconds() - start > kLongestHoldSeconds;
    return yields || (query.bounded && ThreadCpuSeconds() - cpu > limits.seconds) ||
           (limits.abandoned && limits.abandoned());
  };
  const auto ask = [](void* asked) { return int{(*static_cast<std::function<bool()>*>(asked))()}; };
  sqlite3_progress_handler(handle, 1000, ask, &must_end);
  try {
    return Read(handle, query, limits);
  } catch (const InputError&) {
    if (!yields) throw;
  }
  const ScratchFile copy(limits.folder_for_copy);
  {
    SQLite::Database source = OpenForReading(file), target(copy.Path(), SQLite::OPEN_READWRITE);
    target.exec("PRAGMA synchronous = OFF; PRAGMA journal_mode = OFF");
    source.exec("BEGIN; SELECT count(*) FROM sqlite_schema");  // Only this waits for a writer.
    SQLite::Backup(target, source).executeStep();
  }
  QueryLimits alone = limits;
  alone.folder_for_copy.clear();
  return RunQuery(copy.Path(), query, alone);
}

}  // namespace trainbench::store
