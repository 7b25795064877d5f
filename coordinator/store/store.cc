// Writes agents, campaigns, cases and the states of runs. store_results.cc writes what runs report.
#include "coordinator/store/store.h"

#include "common/base/table.h"
#include "common/base/text.h"
#include "common/protocol/json.h"
#include "common/protocol/secrets.h"
#include "coordinator/store/database.h"

namespace trainbench::store {
namespace {

#define NOW "strftime('%Y-%m-%dT%H:%M:%fZ')"

template <typename Number>
std::optional<Number> UnlessZero(Number value) {
  return value == 0 ? std::nullopt : std::optional(value);
}

}  // namespace

std::string LengthText(const v1::Length& length) {
  if (length.until_accuracy() != 0) {
    return Concat("until accuracy ", length.until_accuracy(), " (", length.epochs(), " epochs)");
  }
  if (length.epochs() != 0) return Counted(length.epochs(), "epoch");
  if (length.steps() != 0) return Counted(length.steps(), "step");
  return TextOf(length.seconds()) + " s";
}

Store::Store(const std::filesystem::path& file, bool serving)
    : db_(std::make_unique<Database>(file)) {
  if (serving) db_->PreferWriteAheadLog();
}

Store::~Store() = default;

void Store::Commit() { db_->Commit(); }
void Store::Rollback() { db_->Rollback(); }

void Store::Merge(Merger& merger) { merger.AddPart(*db_); }

void Store::SaveAgent(const scheduler::Agent& agent, scheduler::AgentState state) {
  db_->Write(
      "INSERT INTO stored_agents (incarnation, name, node, state, joined_at, hardware, hello) "
      "VALUES (?1, ?2, ?3, ?6, " NOW ", ?4, ?5) ON CONFLICT DO UPDATE SET state = ?6",
      agent.hello.incarnation(), agent.hello.name(), scheduler::NodeName(agent.hello), agent.kind,
      MessageToJson(agent.hello), Name(state));
}

void Store::SetLastSequence(const std::string& incarnation, uint64_t sequence) {
  db_->Write("UPDATE stored_agents SET last_sequence = ?2 WHERE incarnation = ?1", incarnation,
             sequence);
}

void Store::AddCampaign(const v1::CampaignRequest& request) {
  db_->Write(
      "INSERT INTO stored_campaigns (campaign_id, name, state, submitted_at, request) "
      "VALUES (?1, ?2, 'open', " NOW ", ?3)",
      request.id(), request.name(), MessageToJson(request));
}

void Store::SavePlacement(const scheduler::Campaign& campaign) {
  std::string placed;
  for (const bool has_case : campaign.placed) placed += has_case ? '1' : '0';
  const std::string& id = campaign.request.id();
  db_->Write("UPDATE stored_campaigns SET placed = ?2 WHERE campaign_id = ?1 AND placed <> ?2", id,
             placed);
  for (const scheduler::Job& job : campaign.jobs) {
    db_->Write(
        "INSERT INTO stored_jobs VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET "
        "arrived = excluded.arrived, ended = excluded.ended, detail = excluded.detail",
        id, job.slurm.id(), job.slurm.partition(), job.slurm.gpu_type(), job.slurm.nodes(),
        job.arrived, job.ended, job.detail);
  }
}

void Store::CloseCampaign(const std::string& id, scheduler::CampaignState state) {
  db_->Write("UPDATE stored_campaigns SET state = ?2 WHERE campaign_id = ?1", id, Name(state));
  StoreWarningsOfCases(id);
}

void Store::AddCase(const scheduler::Campaign& campaign, size_t index) {
  const scheduler::Case& added = campaign.cases[index];
  const v1::RunSpec& spec = added.spec;
  const v1::ModelWork& work = spec.model();
  const bool is_model = spec.has_model();
  // Of a script we know only what its placeholders tell it.
  const bool seeded =
      !spec.has_script() ||
      std::ranges::count(PlaceholdersIn(Join(spec.script().arguments(), " ")), "seed") > 0;
  db_->Write(
      "INSERT INTO stored_cases (case_id, campaign_id, number, spec, target, workload, data, "
      "data_limit, task, engine, tuning, precision, seed, length, device, threads, node_count, "
      "ranks, backend, global_batch, no_graph, settings) "
      "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, "
      "(SELECT json_group_object(key, value) FROM "
      "(SELECT key, value FROM json_each(?4, '$.settings') ORDER BY key)))",
      added.id, campaign.request.id(), index + 1, MessageToJson(spec), MessageToJson(added.target),
      spec.workload(), work.data().source(), UnlessZero(work.data().limit()),
      spec.has_script() ? "train" : work.task(), spec.engine(), is_model ? spec.tuning() : "",
      is_model || spec.has_script() || spec.ceiling().kind() == "matmul" ? spec.precision() : "",
      seeded ? std::optional(spec.seed()) : std::nullopt, LengthText(spec.length()), spec.device(),
      UnlessZero(spec.threads()), spec.nodes(), RankCount(spec), spec.backend(),
      UnlessZero(work.max_batch() || spec.script().max_batch()
                     ? 0
                     : work.global_batch() + spec.script().global_batch()),
      spec.no_graph());
}

void Store::SaveCaseProgress(const scheduler::Case& run_case) {
  db_->Write(
      "UPDATE stored_cases SET succeeded = ?2, losses = ?3, closed = ?4, found_batch = ?5, "
      "work_hash = ?6, work_origin = ?7, last_duration_s = ?8 WHERE case_id = ?1",
      run_case.id, run_case.succeeded, run_case.losses, run_case.closed, run_case.found_batch,
      run_case.work_hash, run_case.work_origin, run_case.last_duration_s);
}

int64_t Store::QueueRun(const std::string& run_id, const scheduler::Case& run_case,
                        uint32_t round) {
  db_->Write(
      "INSERT INTO stored_runs (run_id, case_id, repeat, round, state, reason, detail) VALUES "
      "(?, ?, ?, ?, 'queued', 'waiting_turn', 'cases on the same hardware take turns')",
      run_id, run_case.id, run_case.succeeded + 1, round);
  return db_->LastRow();
}

void Store::SetWaiting(int64_t run, run::Reason reason, const std::string& detail) {
  db_->Write("UPDATE stored_runs SET reason = ?2, detail = ?3 WHERE id = ?1", run, Name(reason),
             detail);
}

void Store::StartRun(const scheduler::ActiveRun& run) {
  const int64_t row = run.run.row;
  db_->Write(
      "UPDATE stored_runs SET state = 'running', reason = NULL, detail = NULL, "
      "started_at = " NOW " WHERE id = ?",
      row);
  for (size_t position = 0; position < run.participants.size(); ++position) {
    db_->Write("INSERT INTO stored_seats (run, position, incarnation) VALUES (?, ?, ?)", row,
               position, run.participants[position].incarnation);
  }
  for (uint32_t rank = 0; rank < RankCount(run.spec); ++rank) {
    db_->Write("INSERT INTO stored_ranks (run, rank, incarnation, phase) VALUES (?, ?, ?, 'data')",
               row, rank, run.OwnerOf(rank).incarnation);
  }
}

void Store::SaveParticipant(const scheduler::ActiveRun& run, size_t index) {
  db_->Write("UPDATE stored_seats SET prepared = ?, released = ? WHERE run = ? AND position = ?",
             run.participants[index].prepared, run.participants[index].released, run.run.row,
             index);
}

void Store::EndRun(int64_t run, const scheduler::Verdict& verdict) {
  db_->Write(
      "UPDATE stored_runs SET state = ?2, reason = ?3, detail = ?4, ended_at = " NOW
      ", end_order = (SELECT coalesce(max(end_order), 0) + 1 FROM stored_runs) WHERE id = ?1",
      run, Name(verdict.state), verdict.reason, verdict.detail);
}

}  // namespace trainbench::store
