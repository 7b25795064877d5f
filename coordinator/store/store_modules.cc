// Makes the modules that a script imports part of its work.
#include "common/base/digest.h"
#include "coordinator/store/database.h"
#include "coordinator/store/store.h"

namespace trainbench::store {
namespace {

std::string First(SQLite::Statement& row) { return row.getColumn(0).getString(); }

std::string WithModules(const std::string& work_hash, const std::string& modules_hash) {
  return modules_hash.empty() ? work_hash : Sha256().Add(work_hash).Add(modules_hash).Hex();
}

}  // namespace

void Store::RecordModules(int64_t run, const std::string& modules_hash) {
  if (modules_hash.empty()) return;
  const auto prepared = db_->Find(
      "SELECT work_hash FROM stored_runs WHERE id = ? AND modules_hash ISNULL", First, run);
  if (!prepared) return;
  db_->Write("UPDATE stored_runs SET work_hash = ?2, modules_hash = ?3 WHERE id = ?1", run,
             WithModules(*prepared, modules_hash), modules_hash);
}

std::optional<uint32_t> Store::RankWithOtherModules(int64_t run, const std::string& modules_hash) {
  return db_->Find(
      "SELECT rank FROM stored_ranks WHERE run = ? AND started NOTNULL "
      "AND nullif(started ->> '$.modules_hash', '') IS NOT ?",
      [](SQLite::Statement& row) { return row.getColumn(0).getUInt(); }, run, modules_hash);
}

bool Store::PinModules(const scheduler::Case& run_case, const std::string& modules_hash) {
  db_->Write(
      "UPDATE stored_cases SET modules_hash = ?2, started_work_hash = ?3 "
      "WHERE case_id = ?1 AND started_work_hash ISNULL",
      run_case.id, modules_hash, WithModules(run_case.work_hash, modules_hash));
  return db_->Find("SELECT modules_hash FROM stored_cases WHERE case_id = ?", First, run_case.id) ==
         modules_hash;
}

}  // namespace trainbench::store
