// Adding the ended runs of another database.
#include <sqlite3.h>

#include <array>
#include <map>
#include <set>

#include "common/core/error.h"
#include "common/core/text.h"
#include "coordinator/store/database.h"
#include "coordinator/store/store.h"

namespace trainbench::store {
namespace {

// SQL for the columns that are not copied as they are, by name.
using Changes = std::map<std::string, std::string>;

InputError Damaged(const std::string& words) {
  return {"the file to import is damaged (" + words + ")", "export it again"};
}

// Copies the rows of one table that have some key. The columns are read from our own schema, so a
// new one is carried along with no change here.
class Copier {
 public:
  Copier(SQLite::Database& from, SQLite::Database& into, const std::string& table,
         const std::string& key, const Changes& changes, bool replaces = false) {
    const std::set<std::string> json = {"hello",    "request", "spec", "target",
                                        "settings", "started", "ended"};
    std::vector<std::string> names;
    std::vector<std::string> values;
    for (SQLite::Statement info(into, "PRAGMA table_info(" + table + ")"); info.executeStep();) {
      const std::string& name = names.emplace_back(info.getColumn("name").getString());
      // One row of bad JSON would make the views fail for all.
      values.push_back(changes.contains(name) ? changes.at(name)
                       : json.contains(name)  ? "json(" + name + ")"
                                              : name);
    }
    const std::string list = "(" + Join(names, ",") + ")";
    const std::string marks = "(" + Join(std::vector<char>(names.size(), '?'), ",") + ")";
    read_.emplace(
        from, Concat("SELECT ", Join(values, ","), ", ?2 FROM ", table, " WHERE ", key, " = ?1"));
    const std::string excluded = "(excluded." + Join(names, ", excluded.") + ")";
    write_.emplace(into, Concat("INSERT INTO ", table, list, " VALUES ", marks, " ON CONFLICT DO ",
                                replaces ? "UPDATE SET " + list + " = " + excluded : "NOTHING"));
  }

  // `given` is ?2 in the changes.
  template <typename Value>
  void Copy(const Value& key, const Value& given) {
    read_->reset();
    read_->bind(1, key);
    read_->bind(2, given);
    while (read_->executeStep()) {
      write_->reset();
      for (int i = 1; i < read_->getColumnCount(); ++i) Bind(i, read_->getColumn(i - 1));
      write_->exec();
    }
  }

 private:
  void Bind(int index, const SQLite::Column& value) {
    if (value.isNull()) return write_->bind(index);
    if (value.isInteger()) return write_->bind(index, value.getInt64());
    if (value.isFloat()) return write_->bind(index, value.getDouble());
    write_->bind(index, ValidUtf8(value.getString()));
  }

  std::optional<SQLite::Statement> read_;
  std::optional<SQLite::Statement> write_;
};

std::vector<Copier> CopiersOfDetails(SQLite::Database& from, SQLite::Database& into) {
  std::vector<Copier> copiers;
  SQLite::Statement tables(into,
                           "SELECT t.name FROM sqlite_schema AS t, pragma_table_info(t.name) AS c "
                           "WHERE t.type = 'table' AND t.name GLOB 'stored_*' AND c.name = 'run'");
  while (tables.executeStep()) {
    copiers.emplace_back(from, into, tables.getColumn(0).getString(), "run",
                         Changes{{"run", "?2"}, {"released", "1"}});
  }
  return copiers;
}

// Nothing that is imported may look like work to do: campaigns are not open, agents not up, and
// another site's Slurm jobs stay out.
Store::Merged CopyRuns(SQLite::Database& from, Database& db, const std::string& site) {
  SQLite::Database& into = db.Connection();
  const std::string label = "coalesce(site, ?2)";
  Copier campaigns(from, into, "stored_campaigns", "campaign_id",
                   {{"site", label}, {"state", "iif(state = 'open', 'partial', state)"}});
  Copier agents(from, into, "stored_agents", "incarnation", {{"site", label}, {"state", "'left'"}});
  Copier cases(from, into, "stored_cases", "case_id", {}, /*replaces=*/true);
  Copier runs(from, into, "stored_runs", "id", {{"id", "NULL"}});
  std::vector<Copier> details = CopiersOfDetails(from, into);
  SQLite::Statement seats(from, "SELECT incarnation FROM stored_seats WHERE run = ?");

  Store::Merged merged;
  SQLite::Statement ended(
      from,
      "SELECT id, run_id, case_id, campaign_id, p.state FROM stored_runs AS r "
      "JOIN stored_cases USING (case_id) JOIN stored_campaigns AS p USING (campaign_id) "
      "WHERE r.state IN ('succeeded', 'failed', 'cancelled') ORDER BY id");
  while (ended.executeStep()) {
    const int64_t row = ended.getColumn(0).getInt64();
    const auto [run, of_case, campaign, state] =
        std::array{ended.getColumn(1).getString(), ended.getColumn(2).getString(),
                   ended.getColumn(3).getString(), ended.getColumn(4).getString()};
    if (!run.starts_with(campaign + "-r") || !of_case.starts_with(campaign + "-c")) {
      throw Damaged("a run is not named after its campaign");
    }
    db.Write(
        "UPDATE stored_campaigns SET state = ?2 WHERE campaign_id = ?1 AND state = 'partial' "
        "AND ?2 IN ('complete', 'cancelled')",
        campaign, state);
    if (db.Exists("SELECT 1 FROM stored_runs WHERE run_id = ?", run)) {
      ++merged.known;
      continue;
    }
    if (db.Exists("SELECT 1 FROM stored_campaigns WHERE campaign_id = ? AND site IS NULL",
                  campaign)) {
      throw InputError(
          "the file has further runs of " + campaign + ", which is a campaign of this home's own",
          "restore the file as the home's database, or import it into another home");
    }
    ++merged.added;
    campaigns.Copy(campaign, site);
    cases.Copy(of_case, site);
    seats.reset();
    for (seats.bind(1, row); seats.executeStep();) {
      agents.Copy(seats.getColumn(0).getString(), site);
    }
    runs.Copy(row, row);
    const int64_t new_row = db.LastRow();
    for (Copier& table : details) table.Copy(row, new_row);
  }
  return merged;
}

}  // namespace

Store::Merged Store::Merge(const std::filesystem::path& file, const std::string& site) {
  db_->Write("SAVEPOINT merge");
  try {
    SQLite::Database from(file.string(), SQLite::OPEN_READONLY);
    // A view in place of a table could compute for ever.
    sqlite3_db_config(from.getHandle(), SQLITE_DBCONFIG_ENABLE_VIEW, 0, nullptr);
    sqlite3_db_config(from.getHandle(), SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0, nullptr);
    const Merged merged = CopyRuns(from, *db_, site);
    db_->Write("RELEASE merge");
    return merged;
  } catch (const InputError&) {
    db_->Write("ROLLBACK TO merge");
    throw;
  } catch (const SQLite::Exception& error) {
    const int code = error.getErrorCode();
    if (code != SQLITE_ERROR && code != SQLITE_CORRUPT && code != SQLITE_CONSTRAINT) throw;
    db_->Write("ROLLBACK TO merge");
    throw Damaged(error.what());
  }
}

}  // namespace trainbench::store
