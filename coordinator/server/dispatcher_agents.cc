// Agents, their leases and their events.
#include <algorithm>
#include <cctype>

#include "common/base/text.h"
#include "common/base/version.h"
#include "common/protocol/spool.h"
#include "coordinator/scheduler/networks.h"
#include "coordinator/scheduler/targets.h"
#include "coordinator/server/dispatcher.h"
#include "coordinator/store/secret_files.h"

namespace trainbench::server {
namespace {

using scheduler::ActiveRun;
using scheduler::Agent;
using scheduler::Seat;
using scheduler::Verdict;

size_t SeatOf(const ActiveRun& run, const std::string& incarnation) {
  return std::ranges::find(run.seats, incarnation, &Seat::incarnation) - run.seats.begin();
}

bool HasEnded(const ActiveRun& run, size_t seat) {
  const uint32_t count = run.spec.ranks_per_node();
  for (uint32_t rank = seat * count; rank < (seat + 1) * count; ++rank) {
    if (!run.ended.contains(rank)) return false;
  }
  return true;
}

void CheckHello(const v1::Hello& hello) {
  if (hello.protocol_version() != kProtocolVersion) {
    throw InputError(Concat("the agent speaks protocol version ", hello.protocol_version(),
                            " and the coordinator ", kProtocolVersion),
                     "install the same release of trainbench on both");
  }
  const std::string& id = hello.incarnation();  // It names a file.
  const bool plain = std::ranges::all_of(id, [](unsigned char c) { return std::isalnum(c) != 0; });
  if (id.empty() || id.size() > 64 || !plain || hello.name().empty() || hello.name().size() > 200) {
    throw InputError("the agent's name or incarnation is not valid",
                     "use a name of 1 to 200 bytes");
  }
}

// No agent can return or report to a coordinator that is paused.
void ExtendWaits(scheduler::State& state, double seconds, double now) {
  for (auto& [id, campaign] : state.campaigns) {
    for (auto& [key, lane] : campaign.lanes) {
      if (lane.orphaned_at) lane.orphaned_at = std::min(now, *lane.orphaned_at + seconds);
    }
  }
  for (auto& [id, run] : state.runs) {
    if (run.echo_at) run.echo_at = std::min(now, *run.echo_at + seconds);
  }
}

void TrackProgress(ActiveRun& run, const v1::RunEvent& event) {
  const v1::WorkerEvent& worker = event.worker();
  if (event.has_progress()) run.activity = event.progress();
  if (worker.has_phase()) run.activity = worker.phase();
  if (worker.has_started()) {
    run.planned_steps = worker.started().planned_steps();
    run.started_batch = worker.started().global_batch();
  }
  if (worker.has_window()) {
    run.measured.set_steps(run.measured.steps() + worker.window().steps());
    run.measured.set_samples(run.measured.samples() + worker.window().samples());
    run.measured.set_seconds(run.measured.seconds() + worker.window().seconds());
  }
}

}  // namespace

bool Dispatcher::Join(const v1::Hello& hello, double now) {
  CheckHello(hello);
  const std::string& id = hello.incarnation();
  const auto holder = std::ranges::find_if(state_.agents, [&](const auto& entry) {
    const v1::Hello& other = entry.second.hello;
    return entry.first != id && other.name() == hello.name() &&
           other.command_id() == hello.command_id() &&
           other.allocation().cluster() == hello.allocation().cluster();
  });
  if (holder != state_.agents.end()) {
    if (holder->second.connected) {
      // The connection of a node that crashed stays open, so only a later word proves life.
      const double asked_at = name_asked_at_.try_emplace(id, now).first->second;
      if (holder->second.heard_at < asked_at + HeartbeatSeconds() / 2) return false;
      name_asked_at_.erase(id);
      throw InputError("the name '" + hello.name() + "' is held by a live agent on " +
                           holder->second.hello.node().host(),
                       "stop that one, or choose another --name");
    }
    Lose(std::string(holder->first), "was replaced by a new process", now);
  }
  name_asked_at_.erase(id);
  const auto [entry, is_new] = state_.agents.try_emplace(id);
  Agent& agent = entry->second;
  if (is_new) {
    agent.hello = hello;
    agent.kind = scheduler::HardwareKind(hello.node());
    agent.last_sequence = store_.LastSequence(id).value_or(0);
    store_.SaveAgent(agent);
  }
  AgentsChanged();
  just_joined_.insert(id);
  agent.connected = true;
  agent.awaited = false;
  agent.heard_at = now;
  if (hello.allocation().has_remaining_s()) agent.ends_at = now + hello.allocation().remaining_s();
  changes_.agents.insert(id);
  return true;
}

void Dispatcher::Receive(const std::string& incarnation, const auto& events, double now) {
  Agent& agent = state_.agents.at(incarnation);
  const uint64_t before = agent.last_sequence;
  std::optional<v1::Goodbye> goodbye;
  for (const v1::RunEvent& event : events) {
    if (event.sequence() <= agent.last_sequence) continue;
    if (event.sequence() != agent.last_sequence + 1) break;  // The agent will send the gap again.
    ++agent.last_sequence;
    if (event.has_goodbye()) goodbye = event.goodbye();
    Apply(agent, event, now);
  }
  if (agent.last_sequence != before) store_.SetLastSequence(incarnation, agent.last_sequence);
  changes_.agents.insert(incarnation);
  if (!goodbye) return;
  const scheduler::JobKey job = agent.Job();
  Remove(incarnation, "left",
         {"failed", "interrupted", "the agent " + agent.hello.name() + " left"}, now);
  const auto of_job = [&](const auto& other) { return other.second.Job().Matches(job); };
  if (!job.id.empty() && !goodbye->interrupted() && std::ranges::none_of(state_.agents, of_job)) {
    MarkJobEnded(job, "its agents left");
  }
}

bool Dispatcher::Hear(const std::string& incarnation, const v1::SessionRequest& request,
                      double now) {
  const auto found = state_.agents.find(incarnation);
  if (found == state_.agents.end()) return false;
  found->second.heard_at = now;
  if (!request.has_hello()) just_joined_.erase(incarnation);
  Receive(incarnation, request.events(), now);
  return true;
}

void Dispatcher::Disconnect(const std::string& incarnation) {
  if (state_.agents.contains(incarnation)) state_.agents.at(incarnation).connected = false;
}

void Dispatcher::PickUpSpool(const std::string& incarnation, double now) {
  Receive(incarnation, ReadSpool(SpoolFile(home_, incarnation)), now);
}

void Dispatcher::PickUpLateSpool(const std::string& incarnation) {
  std::optional<uint64_t> last = store_.LastSequence(incarnation);
  if (!last) return;  // Its agent serves another coordinator.
  for (const v1::RunEvent& event : ReadSpool(SpoolFile(home_, incarnation))) {
    if (event.sequence() != *last + 1) continue;
    ++*last;
    RecordLate(incarnation, event);
  }
  store_.SetLastSequence(incarnation, *last);
  spent_spools_.insert(incarnation);
}

void Dispatcher::PickUpSpools(double now) {
  for (const auto& [incarnation, size] : ListSpools(home_)) {
    const auto agent = state_.agents.find(incarnation);
    const bool up = agent != state_.agents.end();
    if (up && agent->second.connected) continue;
    if (std::exchange(spool_sizes_[incarnation], size) == size) continue;
    up ? PickUpSpool(incarnation, now) : PickUpLateSpool(incarnation);
  }
}

// It is stored, but decides nothing.
void Dispatcher::RecordLate(const std::string& incarnation, const v1::RunEvent& event) {
  if (const auto row = store_.FindRun(event.run_id(), incarnation)) store_.Record(*row, event);
}

void Dispatcher::Apply(Agent& agent, const v1::RunEvent& event, double now) {
  const std::string& incarnation = agent.hello.incarnation();
  if (agent.run_id.empty() || event.run_id() != agent.run_id) return RecordLate(incarnation, event);
  ActiveRun& run = state_.runs.at(agent.run_id);
  const size_t seat = SeatOf(run, incarnation);
  if (!event.has_released() && event.rank() / run.spec.ranks_per_node() != seat) return;
  store_.Record(run.run.row, event);
  if (!run.final) ApplyToRun(run, seat, event, now);
  if (event.has_released()) Release(run, seat);
}

void Dispatcher::ApplyToRun(ActiveRun& run, size_t seat, const v1::RunEvent& event, double now) {
  if (event.rank() == 0) TrackProgress(run, event);
  if (event.has_prepared()) CheckPrepared(run, seat, event, now);
  if (event.has_rank_ended()) {
    v1::RankEnded& ended = run.ended.emplace(event.rank(), event.rank_ended()).first->second;
    // A case takes an empty reason for success.
    if (!ended.has_finished() && ended.failure().reason().empty()) {
      ended.mutable_failure()->set_reason("worker_error");
    }
    JudgeRun(run, now);
  }
  if (event.has_released() && !HasEnded(run, seat)) {
    const v1::Failure& failure = event.released().failure();
    const std::string where = "on " + run.seats[seat].node + ": ";
    Conclude(run,
             failure.reason().empty()
                 ? Verdict{"failed", "agent_lost", where + "the agent dropped the run"}
                 : Verdict{"failed", failure.reason(), where + failure.detail()},
             now);
  }
}

void Dispatcher::CheckPrepared(ActiveRun& run, size_t seat, const v1::RunEvent& event, double now) {
  const v1::Prepared& prepared = event.prepared();
  scheduler::Case& of = state_.campaigns.at(run.campaign_id).cases[run.run.case_index];
  const std::string origin =
      Concat("work ", prepared.work_hash().substr(0, 12), " with data ",
             prepared.data_fingerprint().substr(0, 12), " on ", run.seats[seat].node);
  if (of.work_hash.empty()) {
    of.work_hash = prepared.work_hash();
    of.work_origin = origin;
    store_.SaveCaseProgress(of);
  } else if (of.work_hash != prepared.work_hash()) {
    return Conclude(run,
                    {"failed", "mismatch",
                     "the data or model differ: " + of.work_origin + ", but " + origin +
                         "; compare `trainbench data show` and the version on both"},
                    now);
  }
  run.seats[seat].prepared = true;
  store_.SaveSeats(run);
  if (seat == 0) {
    run.store_host = prepared.store_host();
    run.store_port = prepared.store_port();
  }
  if (!std::ranges::all_of(run.seats, &Seat::prepared)) return;
  for (const Seat& other : run.seats) changes_.agents.insert(other.incarnation);
}

void Dispatcher::JudgeRun(ActiveRun& run, double now) {
  if (run.final || run.ended.empty()) return;
  const auto failed = [](const auto& entry) { return !entry.second.has_finished(); };
  if (!run.echo_at && std::ranges::any_of(run.ended, failed)) run.echo_at = now;
  // An agent that has not spoken since may be the cause, which its lease will show.
  const auto has_spoken = [&](const Seat& seat) {
    if (seat.released) return true;
    const Agent& agent = state_.agents.at(seat.incarnation);
    return agent.connected && !just_joined_.contains(seat.incarnation) &&
           agent.heard_at >= *run.echo_at + timeouts_.echo_s / 2;
  };
  const bool echoes_decide = run.echo_at && now >= *run.echo_at + timeouts_.echo_s &&
                             std::ranges::all_of(run.seats, has_spoken);
  if (const auto verdict = scheduler::Judge(run, echoes_decide)) Conclude(run, *verdict, now);
}

void Dispatcher::Release(ActiveRun& run, size_t seat) {
  run.seats[seat].released = true;
  store_.SaveSeats(run);
  state_.agents.at(run.seats[seat].incarnation).run_id.clear();
  need_schedule_ = true;
}

void Dispatcher::Remove(const std::string& incarnation, const std::string& state,
                        const Verdict& verdict, double now) {
  if (const std::string& run_id = state_.agents.at(incarnation).run_id; !run_id.empty()) {
    ActiveRun& run = state_.runs.at(run_id);
    const size_t seat = SeatOf(run, incarnation);
    if (!HasEnded(run, seat)) Conclude(run, verdict, now);
    Release(run, seat);
  }
  store_.SetAgentState(incarnation, state);
  changes_.removed[incarnation] = state_.agents.at(incarnation).last_sequence;
  state_.agents.erase(incarnation);
  just_joined_.erase(incarnation);
  spent_spools_.insert(incarnation);
  changes_.agents.insert(incarnation);
  AgentsChanged();
}

void Dispatcher::Lose(const std::string& incarnation, const std::string& why, double now) {
  PickUpSpool(incarnation, now);  // It may have finished, or said goodbye, unheard.
  if (!state_.agents.contains(incarnation)) return;
  const v1::Hello& hello = state_.agents.at(incarnation).hello;
  Remove(incarnation, "lost",
         {"failed", "agent_lost",
          Concat("agent lost: ", hello.name(), " on ", hello.node().host(), " ", why,
                 "; check that node and its network")},
         now);
}

void Dispatcher::EndJob(const v1::JobEnded& ended, double now) {
  const scheduler::JobKey job{ended.job_id(), ended.cluster()};
  MarkJobEnded(job, ended.detail());
  std::vector<std::string> of_job;
  for (const auto& [id, agent] : state_.agents) {
    if (!ended.job_id().empty() && agent.Job().Matches(job)) {
      of_job.push_back(id);
    }
  }
  for (const std::string& id : of_job) Lose(id, "ended with Slurm job " + ended.job_id(), now);
}

void Dispatcher::Tick(double now) {
  const double gap = now - std::exchange(last_tick_, now);
  const double paused = gap > timeouts_.lease_s / 3 ? gap : 0;
  // A command's agent is on this machine, so only its death keeps it from connecting again.
  const double local_s = std::min(timeouts_.lease_s, 4 * HeartbeatSeconds());
  std::vector<std::string> silent, dead;
  for (auto& [id, agent] : state_.agents) {
    agent.heard_at = std::min(now, agent.heard_at + paused);
    if (now - agent.heard_at > timeouts_.lease_s) {
      silent.push_back(id);
    } else if (!agent.hello.command_id().empty() && !agent.connected && !agent.awaited &&
               now - agent.heard_at > local_s) {
      dead.push_back(id);
    }
  }
  for (const std::string& id : dead) Lose(id, "has ended", now);
  for (const std::string& id : silent) {
    Lose(id, Concat("was silent for ", timeouts_.lease_s, " s"), now);
  }
  if (paused > 0) {
    ExtendWaits(state_, paused, now);
    name_asked_at_.clear();  // The holders only seem to have spoken since.
  }
  for (auto& [id, run] : state_.runs) JudgeRun(run, now);
  if (next_orphan_deadline_ && now >= *next_orphan_deadline_) {
    need_schedule_ = need_all_reasons_ = true;
  }
}

std::optional<v1::SessionResponse> Dispatcher::Orders(const std::string& incarnation) const {
  const auto found = state_.agents.find(incarnation);
  if (found == state_.agents.end()) return std::nullopt;
  const Agent& agent = found->second;
  v1::SessionResponse orders;
  orders.set_acknowledged(agent.last_sequence);
  orders.set_heartbeat_s(HeartbeatSeconds());
  const std::string& command = agent.hello.command_id();
  const auto is_its = [&](const auto& of) { return of.second.request.command_id() == command; };
  orders.set_wanted(command.empty() ? agent.wanted : std::ranges::any_of(state_.campaigns, is_its));
  if (agent.run_id.empty()) return orders;

  const ActiveRun& run = state_.runs.at(agent.run_id);
  const size_t seat = SeatOf(run, incarnation);
  v1::Assignment& assignment = *orders.mutable_assignment();
  assignment.set_run_id(run.run.id);
  assignment.set_first_rank(seat * run.spec.ranks_per_node());
  assignment.set_stop(run.final);
  if (run.final) return orders;
  if (!run.seats[seat].prepared) {
    *assignment.mutable_spec() = run.spec;
    const Secrets secrets = store::ReadSecrets(home_, run.campaign_id);
    assignment.mutable_secrets()->insert(secrets.All().begin(), secrets.All().end());
    std::vector<const v1::Node*> nodes;
    for (const Seat& other : run.seats) {
      if (!other.released) nodes.push_back(&state_.agents.at(other.incarnation).hello.node());
    }
    const v1::Node& own = agent.hello.node();
    assignment.set_one_host(scheduler::AreOneHost(nodes));
    assignment.set_shared_address(scheduler::SharedAddress(own, nodes));
  } else if (std::ranges::all_of(run.seats, &Seat::prepared)) {
    assignment.set_store_host(run.store_host);
    assignment.set_store_port(run.store_port);
  }
  return orders;
}

}  // namespace trainbench::server
