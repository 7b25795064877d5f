#include "coordinator/server/run_tracker.h"

#include "common/base/text.h"
#include "coordinator/scheduler/networks.h"
#include "coordinator/store/secret_files.h"

namespace trainbench::server {
namespace {

using run::Reason;
using scheduler::ActiveRun;
using scheduler::Agent;
using scheduler::Participant;
using scheduler::Verdict;

size_t IndexOf(const ActiveRun& run, const Agent& agent) {
  return std::ranges::find(run.participants, agent.hello.incarnation(), &Participant::incarnation) -
         run.participants.begin();
}

bool RanksHaveEnded(const ActiveRun& run, size_t index) {
  const uint32_t count = run.spec.ranks_per_node();
  for (uint32_t rank = index * count; rank < (index + 1) * count; ++rank) {
    if (!run.ended.contains(rank)) return false;
  }
  return true;
}

void TrackProgress(ActiveRun& run, const v1::RunEvent& event) {
  const v1::WorkerEvent& worker = event.worker();
  if (event.has_progress()) run.activity = event.progress();
  if (worker.has_phase()) run.activity = worker.phase();
  if (worker.phase() == "warmup") run.measured.Clear();
  if (worker.has_started()) {
    run.planned_steps = worker.started().planned_steps();
    const uint32_t found = worker.started().found_batch();
    run.started_batch = found != 0 ? found : worker.started().global_batch();
  }
  if (worker.has_window()) {
    run.measured.set_steps(run.measured.steps() + worker.window().steps());
    run.measured.set_samples(run.measured.samples() + worker.window().samples());
    run.measured.set_seconds(run.measured.seconds() + worker.window().seconds());
  }
}

}  // namespace

void RunTracker::Start(ActiveRun run, double now) {
  const std::string id = run.run.id;
  run.started_at = now;
  for (const Participant& each : run.participants) agents_.Assign(each.incarnation, id);
  context_.store.StartRun(run);
  runs_.emplace(id, std::move(run));
}

void RunTracker::Apply(const std::string& incarnation, const v1::RunEvent& event, double now) {
  const Agent* agent = agents_.Find(incarnation);
  if (agent == nullptr || agent->run_id.empty() || event.run_id() != agent->run_id) {
    const auto row = context_.store.FindRun(event.run_id(), incarnation);
    if (row) context_.store.Record(*row, event);
    return;
  }
  ActiveRun& run = runs_.at(agent->run_id);
  const size_t index = IndexOf(run, *agent);
  if (!event.has_released() && event.rank() / run.spec.ranks_per_node() != index) return;
  context_.store.Record(run.run.row, event);
  if (!run.final) Interpret(run, index, event, now);
  if (event.has_released()) Release(run, index);
}

void RunTracker::Interpret(ActiveRun& run, size_t index, const v1::RunEvent& event, double now) {
  if (event.rank() == 0) TrackProgress(run, event);
  if (event.has_prepared()) CheckPrepared(run, index, event.prepared(), now);
  if (event.worker().has_started())
    CheckModules(run, event.rank(), event.worker().started().modules_hash(), now);
  if (event.has_rank_ended()) {
    v1::RankEnded& ended = run.ended.emplace(event.rank(), event.rank_ended()).first->second;
    // A case would take an empty reason for success.
    if (!ended.has_finished() && ended.failure().reason().empty()) {
      ended.mutable_failure()->set_reason(Name(Reason::kWorkerError));
    }
    Judge(run, now);
  }
  if (event.has_released() && !RanksHaveEnded(run, index)) {
    const v1::Failure& failure = event.released().failure();
    Verdict verdict = failure.reason().empty()
                          ? Verdict::Failed(Reason::kAgentLost, "the agent dropped the run")
                          : Verdict{run::State::kFailed, failure.reason(), failure.detail()};
    verdict.detail = Concat("on ", run.participants[index].node, ": ", verdict.detail);
    Conclude(run, verdict, now);
  }
}

void RunTracker::CheckPrepared(ActiveRun& run, size_t index, const v1::Prepared& prepared,
                               double now) {
  const std::string origin =
      Concat("work ", prepared.work_hash().substr(0, 12), " with data ",
             prepared.data_fingerprint().substr(0, 12), " on ", run.participants[index].node);
  const scheduler::Case& run_case = queue_.PinWork(run, prepared.work_hash(), origin);
  if (run_case.work_hash != prepared.work_hash()) {
    const std::string detail =
        Concat("the data or model differ: ", run_case.work_origin, ", but ", origin,
               "; compare `trainbench data show` and the version on both");
    return Conclude(run, Verdict::Failed(Reason::kMismatch, detail), now);
  }
  run.participants[index].prepared = true;
  context_.store.SaveParticipant(run, index);
  if (index == 0) {
    run.store_host = prepared.store_host();
    run.store_port = prepared.store_port();
  }
  if (std::ranges::all_of(run.participants, &Participant::prepared)) NotifyAgents(run);
}

void RunTracker::CheckModules(ActiveRun& run, uint32_t rank, const std::string& modules_hash,
                              double now) {
  const auto who = [&](uint32_t it) { return Concat("rank ", it, " on ", run.OwnerOf(it).node); };
  std::string detail;
  if (const auto other = context_.store.RankWithOtherModules(run.run.row, modules_hash)) {
    detail = Concat("the modules that ", run.spec.workload(), " imports differ between ",
                    who(*other), " and ", who(rank),
                    "; give all nodes the same files, and import them on every rank");
  } else if (!context_.store.PinModules(queue_.CaseOf(run), modules_hash)) {
    detail =
        Concat("the modules that ", run.spec.workload(), " imports on ", run.OwnerOf(rank).node,
               " are not those of the case's first run; leave them unchanged until the "
               "campaign has ended, and run it again");
  }
  if (!detail.empty()) Conclude(run, Verdict::Failed(Reason::kMismatch, detail), now);
}

void RunTracker::Judge(ActiveRun& run, double now) {
  if (run.final || run.ended.empty()) return;
  const auto failed = [](const auto& entry) { return !entry.second.has_finished(); };
  if (!run.echo_at && std::ranges::any_of(run.ended, failed)) run.echo_at = now;
  const double echo_s = context_.timeouts.echo_s;
  // An agent that has been silent since the failure may be its cause, which its lease will show.
  const auto has_spoken = [&](const Participant& participant) {
    if (participant.released) return true;
    const Agent& agent = agents_.At(participant.incarnation);
    return agent.connected && !agent.just_joined && agent.heard_at >= *run.echo_at + echo_s / 2;
  };
  const bool echoes_decide = run.echo_at && now >= *run.echo_at + echo_s &&
                             std::ranges::all_of(run.participants, has_spoken);
  if (const auto verdict = scheduler::Judge(run, echoes_decide)) Conclude(run, *verdict, now);
}

void RunTracker::Conclude(ActiveRun& run, const Verdict& verdict, double now) {
  if (std::exchange(run.final, true)) return;
  queue_.Finish(run, verdict, now);
  NotifyAgents(run);
}

void RunTracker::NotifyAgents(const ActiveRun& run) {
  for (const Participant& each : run.participants) context_.changes.agents.insert(each.incarnation);
}

void RunTracker::Release(ActiveRun& run, size_t index) {
  run.participants[index].released = true;
  context_.store.SaveParticipant(run, index);
  agents_.Assign(run.participants[index].incarnation, "");
  queue_.AgentReleased(run);
  if (run.final && std::ranges::all_of(run.participants, &Participant::released)) {
    runs_.erase(runs_.find(run.run.id));
  }
}

void RunTracker::Abandon(const Agent& agent, const Verdict& verdict, double now) {
  if (agent.run_id.empty()) return;
  ActiveRun& run = runs_.at(agent.run_id);
  const size_t index = IndexOf(run, agent);
  if (!RanksHaveEnded(run, index)) Conclude(run, verdict, now);
  Release(run, index);
}

void RunTracker::Cancel(const std::string& campaign_id, const Verdict& verdict) {
  for (auto& [id, run] : runs_) {
    if (run.campaign_id == campaign_id) Conclude(run, verdict, /*now=*/0);
  }
}

void RunTracker::Tick(double now, double paused_s) {
  for (auto& [id, run] : runs_) {
    if (run.echo_at) run.echo_at = std::min(now, *run.echo_at + paused_s);
    Judge(run, now);
  }
}

v1::Assignment RunTracker::AssignmentOf(const Agent& agent) const {
  const ActiveRun& run = runs_.at(agent.run_id);
  const size_t index = IndexOf(run, agent);
  v1::Assignment assignment;
  assignment.set_run_id(run.run.id);
  assignment.set_first_rank(index * run.spec.ranks_per_node());
  assignment.set_stop(run.final);
  if (run.final) return assignment;
  if (!run.participants[index].prepared) {
    *assignment.mutable_spec() = run.spec;
    const Secrets secrets = store::ReadSecrets(context_.home, run.campaign_id);
    assignment.mutable_secrets()->insert(secrets.All().begin(), secrets.All().end());
    std::vector<const v1::Node*> nodes;
    for (const Participant& each : run.participants) {
      if (!each.released) nodes.push_back(&agents_.At(each.incarnation).hello.node());
    }
    assignment.set_one_host(scheduler::AreOneHost(nodes));
    assignment.set_shared_address(scheduler::SharedAddress(agent.hello.node(), nodes));
  } else if (std::ranges::all_of(run.participants, &Participant::prepared)) {
    assignment.set_store_host(run.store_host);
    assignment.set_store_port(run.store_port);
  }
  return assignment;
}

}  // namespace trainbench::server
