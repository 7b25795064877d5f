#include "coordinator/store/merger.h"

#include <sqlite3.h>

#include <array>
#include <map>
#include <set>

#include "common/base/error.h"
#include "common/base/process.h"
#include "common/base/text.h"
#include "coordinator/store/database.h"
#include "coordinator/store/transfer.h"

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

SQLite::Database OpenUntrusted(const std::filesystem::path& file) {
  SQLite::Database from(file.string(), SQLite::OPEN_READONLY);
  // A view in place of a table could compute for ever.
  sqlite3_db_config(from.getHandle(), SQLITE_DBCONFIG_ENABLE_VIEW, 0, nullptr);
  sqlite3_db_config(from.getHandle(), SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0, nullptr);
  return from;
}

constexpr const char* kEndedRuns =
    "SELECT id, run_id, case_id, campaign_id FROM stored_runs AS r "
    "CROSS JOIN stored_cases USING (case_id) "
    "WHERE r.state IN ('succeeded', 'failed', 'cancelled') AND id > ? ORDER BY id";

// No run leads to the campaign of a plan or of a check's verdicts.
Words Conclusions(SQLite::Database& from) {
  SQLite::Statement found(
      from,
      "SELECT campaign_id FROM stored_campaigns WHERE request -> '$.sweeps' ISNULL ORDER BY rowid");
  Words ids;
  while (found.executeStep()) ids.push_back(found.getColumn(0).getString());
  return ids;
}

void RefuseOwnCampaigns(SQLite::Database& from, SQLite::Database& into) {
  SQLite::Statement ended(from, kEndedRuns);
  SQLite::Statement lacks(into,
                          "SELECT 1 FROM stored_campaigns WHERE campaign_id = ?1 AND site IS NULL "
                          "AND NOT EXISTS (SELECT * FROM stored_runs WHERE run_id = ?2)");
  for (ended.bind(1, INT64_MIN); ended.executeStep(); lacks.reset()) {
    const std::string campaign = ended.getColumn(3).getString();
    lacks.bind(1, campaign);
    lacks.bind(2, ended.getColumn(1).getString());
    if (!lacks.executeStep()) continue;
    throw InputError(
        "the file has further runs of " + campaign + ", which is a campaign of this home's own",
        "restore the file as the home's database, or import it into another home");
  }
}

}  // namespace

void Merger::Check(const std::filesystem::path& database,
                   const std::filesystem::path& scratch_folder) const {
  try {
    const ScratchFile scratch(scratch_folder);
    Database trial(scratch.Path());
    for (Merger merger(file_, site_); !merger.Done();) merger.AddPart(trial);
  } catch (const SQLite::Exception& error) {
    const int code = error.getErrorCode();
    if (code != SQLITE_ERROR && code != SQLITE_CORRUPT && code != SQLITE_CONSTRAINT) throw;
    throw Damaged(error.what());
  }
  if (!std::filesystem::exists(database)) return;
  SQLite::Database from = OpenUntrusted(file_), into = OpenForReading(database);
  RefuseOwnCampaigns(from, into);
}

// Nothing that is imported may look like work to do: campaigns are not open, agents not up, and
// another site's Slurm jobs stay out.
void Merger::AddPart(Database& db) {
  constexpr double kPartSeconds = 0.1;
  SQLite::Database from = OpenUntrusted(file_);
  SQLite::Database& into = db.Connection();
  db.Begin();
  const std::string label = "coalesce(site, ?2)";
  Copier campaigns(from, into, "stored_campaigns", "campaign_id",
                   {{"site", label}, {"state", "iif(state = 'open', 'partial', state)"}});
  Copier agents(from, into, "stored_agents", "incarnation", {{"site", label}, {"state", "'left'"}});
  Copier cases(from, into, "stored_cases", "case_id", {}, /*replaces=*/true);
  Copier runs(from, into, "stored_runs", "id", {{"id", "NULL"}});
  std::vector<Copier> details = CopiersOfDetails(from, into);
  SQLite::Statement participants(from, "SELECT incarnation FROM stored_seats WHERE run = ?");
  SQLite::Statement state(from, "SELECT state FROM stored_campaigns WHERE campaign_id = ?");
  const auto copy_campaign = [&](const std::string& campaign) {
    state.reset();
    state.bind(1, campaign);
    if (!state.executeStep()) throw Damaged("a run has no campaign");
    campaigns.Copy(campaign, site_);
    db.Write(
        "UPDATE stored_campaigns SET state = ?2 WHERE campaign_id = ?1 AND state = 'partial' "
        "AND ?2 IN ('complete', 'cancelled')",
        campaign, state.getColumn(0).getString());
  };
  // A campaign's row grows with its cases, so it must not be copied for each of them.
  std::set<std::string> seen_campaigns, seen_agents;

  SQLite::Statement ended(from, kEndedRuns);
  ended.bind(1, last_row_);
  for (const double start = MonotonicSeconds(); MonotonicSeconds() - start < kPartSeconds;) {
    done_ = !ended.executeStep();
    if (done_) {
      std::ranges::for_each(Conclusions(from), copy_campaign);
      return;
    }
    last_row_ = ended.getColumn(0).getInt64();
    const auto [run, case_id, campaign] =
        std::array{ended.getColumn(1).getString(), ended.getColumn(2).getString(),
                   ended.getColumn(3).getString()};
    if (!run.starts_with(campaign + "-r") || !case_id.starts_with(campaign + "-c")) {
      throw Damaged("a run is not named after its campaign");
    }
    if (seen_campaigns.insert(campaign).second) copy_campaign(campaign);
    if (db.Exists("SELECT 1 FROM stored_runs WHERE run_id = ?", run)) {
      ++known_;
      continue;
    }
    ++added_;
    cases.Copy(case_id, site_);
    participants.reset();
    for (participants.bind(1, last_row_); participants.executeStep();) {
      const std::string agent = participants.getColumn(0).getString();
      if (seen_agents.insert(agent).second) agents.Copy(agent, site_);
    }
    runs.Copy(last_row_, last_row_);
    const int64_t new_row = db.LastRow();
    for (Copier& table : details) table.Copy(last_row_, new_row);
  }
}

}  // namespace trainbench::store
