#include "coordinator/store/erase_secrets.h"

#include <sqlite3.h>

#include "common/protocol/json.h"
#include "common/protocol/secrets.h"
#include "coordinator/store/database.h"
#include "coordinator/store/secret_files.h"

namespace trainbench::store {
namespace {

struct Tainted {
  std::string id;
  bool open = false;
  v1::CampaignRequest request;  // Concealed.
  Secrets secrets;
};

std::vector<Tainted> FindTainted(Database& db) {
  std::vector<Tainted> found;
  db.Read("SELECT campaign_id, state = 'open', request FROM stored_campaigns",
          [&](SQLite::Statement& row) {
            Tainted campaign{row.getColumn(0).getString(), row.getColumn(1).getInt() != 0};
            if (!JsonToMessage(row.getColumn(2).getString(), campaign.request)) return;
            const std::string before = MessageKey(campaign.request);
            campaign.secrets.Conceal(campaign.request);
            if (MessageKey(campaign.request) != before) found.push_back(std::move(campaign));
          });
  return found;
}

void ConcealCases(Database& db, Tainted& campaign) {
  std::map<std::string, v1::RunSpec> specs;
  db.Read(
      "SELECT case_id, spec FROM stored_cases WHERE campaign_id = ?",
      [&](SQLite::Statement& row) {
        if (v1::RunSpec spec; JsonToMessage(row.getColumn(1).getString(), spec)) {
          specs[row.getColumn(0).getString()] = std::move(spec);
        }
      },
      campaign.id);
  for (auto& [id, spec] : specs) {
    campaign.secrets.Conceal(spec);
    db.Write(
        "UPDATE stored_cases SET spec = ?2, workload = ?3, data = ?4, settings = "
        "(SELECT json_group_object(key, value) FROM "
        "(SELECT key, value FROM json_each(?2, '$.settings') ORDER BY key)) WHERE case_id = ?1",
        id, MessageToJson(spec), spec.workload(), spec.model().data().source());
  }
}

void ScrubInSql(sqlite3_context* call, int /*count*/, sqlite3_value** arguments) {
  const auto* text = reinterpret_cast<const char*>(sqlite3_value_text(arguments[0]));
  if (text == nullptr) return sqlite3_result_null(call);
  const std::string clean = static_cast<const Secrets*>(sqlite3_user_data(call))
                                ->Scrub(std::string(text, sqlite3_value_bytes(arguments[0])));
  sqlite3_result_text64(call, clean.data(), clean.size(), SQLITE_TRANSIENT, SQLITE_UTF8);
}

// Masks the secrets in what the campaign's scripts and agents wrote.
void ScrubTexts(Database& db, Tainted& campaign) {
  db.Connection().createFunction("scrub", 1, true, &campaign.secrets, ScrubInSql);
  const std::string runs =
      " IN (SELECT id FROM stored_cases JOIN stored_runs USING (case_id) WHERE campaign_id = ?1)";
  for (const std::string& update : {
           "stored_runs SET detail = scrub(detail), warnings = scrub(warnings) WHERE id" + runs,
           "stored_logs SET line = scrub(line) WHERE run" + runs,
           "stored_ranks SET ended = json_replace(ended, '$.failure.detail', "
           "scrub(ended ->> '$.failure.detail')) WHERE run" +
               runs,
           std::string("stored_jobs SET detail = scrub(detail) WHERE campaign_id = ?1"),
           std::string("stored_campaigns SET name = scrub(name) WHERE campaign_id = ?1"),
       }) {
    SQLite::Statement statement(db.Connection(), "UPDATE " + update);
    statement.bind(1, campaign.id);
    statement.exec();
  }
  db.Connection().createFunction("scrub", 1, true, nullptr, nullptr);
}

}  // namespace

bool HoldsSecrets(Database& db) { return !FindTainted(db).empty(); }

void EraseSecrets(Database& db, const std::optional<std::filesystem::path>& home) {
  for (Tainted& campaign : FindTainted(db)) {
    db.Write("UPDATE stored_campaigns SET request = ?2 WHERE campaign_id = ?1", campaign.id,
             MessageToJson(campaign.request));
    ConcealCases(db, campaign);
    ScrubTexts(db, campaign);
    if (home && campaign.open) KeepSecrets(*home, campaign.id, campaign.secrets);
  }
}

}  // namespace trainbench::store
