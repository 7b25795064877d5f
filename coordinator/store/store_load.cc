// Reads back what a coordinator needs to go on where another stopped.
#include "common/base/error.h"
#include "common/protocol/json.h"
#include "coordinator/scheduler/planner.h"
#include "coordinator/store/database.h"
#include "coordinator/store/store.h"

namespace trainbench::store {
namespace {

using scheduler::State;
using Row = SQLite::Statement;

std::string Text(Row& row, const char* column) { return row.getColumn(column).getString(); }
int64_t Number(Row& row, const char* column) { return row.getColumn(column).getInt64(); }

template <typename Message>
Message Parsed(Row& row, const char* column) {
  Message message;
  if (!JsonToMessage(Text(row, column), message)) {
    throw Error(std::string("the database holds a damaged ") + column, "restore it from an export");
  }
  return message;
}

void LoadCampaign(Database& db, const std::string& id, scheduler::Campaign& campaign) {
  const auto add_job = [&](Row& row) {
    scheduler::Job& job = campaign.jobs.emplace_back();
    for (const v1::SlurmJob& asked : campaign.request.jobs()) {
      if (asked.id() == Text(row, "job_id")) job.slurm = asked;
    }
    job.arrived = Number(row, "arrived") != 0;
    job.ended = Number(row, "ended") != 0;
    job.detail = Text(row, "detail");
  };
  db.Read("SELECT * FROM stored_jobs WHERE campaign_id = ? ORDER BY rowid", add_job, id);

  const auto add_case = [&](Row& row) {
    scheduler::Case& added = campaign.cases.emplace_back();
    added.id = Text(row, "case_id");
    added.spec = Parsed<v1::RunSpec>(row, "spec");
    added.target = Parsed<v1::Target>(row, "target");
    added.succeeded = Number(row, "succeeded");
    added.losses = Number(row, "losses");
    added.closed = Number(row, "closed") != 0;
    added.found_batch = Number(row, "found_batch");
    added.work_hash = Text(row, "work_hash");
    added.work_origin = Text(row, "work_origin");
    added.last_duration_s = row.getColumn("last_duration_s").getDouble();
    campaign.lanes[MessageKey(added.target)].cases.push_back(campaign.cases.size() - 1);
  };
  db.Read("SELECT * FROM stored_cases WHERE campaign_id = ? ORDER BY number", add_case, id);

  const auto add_run = [&](Row& row) {
    ++campaign.run_count;
    const size_t index = Number(row, "number") - 1;
    scheduler::Lane& lane = campaign.lanes.at(MessageKey(campaign.cases.at(index).target));
    lane.rounds = std::max<uint32_t>(lane.rounds, Number(row, "round"));
    const auto state = FromName<run::State>(Text(row, "state"));
    if (state == run::State::kRunning) lane.running = true;
    if (state == run::State::kSucceeded && Text(row, "reason") != Name(run::Reason::kUnsteady)) {
      campaign.cases[index].rates[Number(row, "round")] = row.getColumn("rate").getDouble();
    } else if (state == run::State::kQueued) {
      lane.queue.push_back({Number(row, "id"), Text(row, "run_id"), index, Text(row, "detail")});
    }
  };
  db.Read(
      "SELECT id, run_id, number, round, state, reason, detail, "
      "coalesce(samples, steps) / train_s AS rate "
      "FROM stored_runs JOIN stored_cases USING (case_id) WHERE campaign_id = ? ORDER BY id",
      add_run, id);
}

void LoadActiveRun(Database& db, State& state, Row& row) {
  scheduler::ActiveRun& run = state.runs[Text(row, "run_id")];
  run.run = {Number(row, "id"), Text(row, "run_id"),
             static_cast<size_t>(Number(row, "number") - 1)};
  run.campaign_id = Text(row, "campaign_id");
  run.final = Text(row, "state") != Name(run::State::kRunning);
  run.store_host = Text(row, "store_host");
  run.store_port = Number(row, "store_port");
  run.started_batch = Number(row, "batch");
  if (run.final) {
    run.spec = Parsed<v1::RunSpec>(row, "spec");
  } else {
    const scheduler::Campaign& campaign = state.campaigns.at(run.campaign_id);
    run.spec = scheduler::CompleteSpec(campaign, campaign.cases.at(run.run.case_index));
  }
  const auto add_participant = [&](Row& agent) {
    const std::string id = Text(agent, "incarnation");
    const bool released = Number(agent, "released") != 0;
    run.participants.push_back({id, Text(agent, "node"), Number(agent, "prepared") != 0, released});
    if (!released) state.agents.at(id).run_id = run.run.id;
  };
  db.Read(
      "SELECT incarnation, node, prepared, released FROM stored_seats "
      "JOIN stored_agents USING (incarnation) WHERE run = ? ORDER BY position",
      add_participant, run.run.row);
  const auto add_rank = [&](Row& rank) {
    run.ended[Number(rank, "rank")] = Parsed<v1::RankEnded>(rank, "ended");
  };
  db.Read("SELECT rank, ended FROM stored_ranks WHERE run = ? AND ended IS NOT NULL", add_rank,
          run.run.row);
}

}  // namespace

State Store::Load() {
  State state;
  db_->Read("SELECT * FROM stored_agents WHERE state = 'up'", [&](Row& row) {
    state.agents[Text(row, "incarnation")] = {
        .hello = Parsed<v1::Hello>(row, "hello"),
        .kind = Text(row, "hardware"),
        .last_sequence = static_cast<uint64_t>(Number(row, "last_sequence"))};
  });
  db_->Read("SELECT * FROM stored_campaigns WHERE state = 'open'", [&](Row& row) {
    const std::string id = Text(row, "campaign_id");
    scheduler::Campaign& campaign = state.campaigns[id];
    campaign.request = Parsed<v1::CampaignRequest>(row, "request");
    for (const char has_case : Text(row, "placed")) campaign.placed.push_back(has_case == '1');
    LoadCampaign(*db_, id, campaign);
  });
  db_->Read(
      "SELECT id, run_id, campaign_id, number, state, spec, store_host, store_port, "
      "coalesce((SELECT started ->> '$.found_batch' FROM stored_ranks WHERE run = id AND rank = "
      "0), "
      "r.global_batch) AS batch "
      "FROM stored_runs AS r JOIN stored_cases USING (case_id) "
      "WHERE id IN (SELECT run FROM stored_seats WHERE released = 0)",
      [&](Row& row) { LoadActiveRun(*db_, state, row); });
  return state;
}

std::optional<v1::WatchResponse> Store::Summarize(const std::string& id) {
  return db_->Find(
      "SELECT state, (SELECT count(*) FROM stored_runs JOIN stored_cases USING (case_id) "
      "WHERE campaign_id = ?1) AS runs FROM stored_campaigns WHERE campaign_id = ?1",
      [](Row& row) {
        v1::WatchResponse summary;
        summary.set_state(Text(row, "state"));
        summary.set_ended_runs(Number(row, "runs"));
        summary.set_planned_runs(summary.ended_runs());
        return summary;
      },
      id);
}

std::optional<v1::CampaignRequest> Store::FindRequest(const std::string& id) {
  return db_->Find(
      "SELECT request FROM stored_campaigns WHERE campaign_id = ?",
      [](Row& row) { return Parsed<v1::CampaignRequest>(row, "request"); }, id);
}

std::optional<uint64_t> Store::LastSequence(const std::string& incarnation) {
  return db_->Find(
      "SELECT last_sequence FROM stored_agents WHERE incarnation = ?",
      [](Row& row) -> uint64_t { return Number(row, "last_sequence"); }, incarnation);
}

std::optional<int64_t> Store::FindRun(const std::string& run_id, const std::string& incarnation) {
  return db_->Find(
      "SELECT id FROM stored_runs JOIN stored_seats ON run = id "
      "WHERE run_id = ? AND incarnation = ?",
      [](Row& row) { return Number(row, "id"); }, run_id, incarnation);
}

}  // namespace trainbench::store
