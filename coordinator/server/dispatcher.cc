#include "coordinator/server/dispatcher.h"

#include "common/base/text.h"
#include "common/protocol/spool.h"
#include "coordinator/server/progress.h"
#include "coordinator/store/secret_files.h"

namespace trainbench::server {

using run::Reason;
using scheduler::Agent;
using scheduler::AgentState;
using scheduler::Verdict;

Dispatcher::Dispatcher(store::Store& store, std::filesystem::path home, Timeouts timeouts,
                       double now)
    : context_{store, std::move(home), timeouts} {
  Reload(now);
}

void Dispatcher::Reload(double now) {
  context_.store.Rollback();
  context_.changes = {};
  state_ = context_.store.Load();
  agents_.emplace(context_, state_.agents, now);
  queue_.emplace(context_, state_.campaigns);
  runs_.emplace(context_, state_.runs, *agents_, *queue_);
  last_tick_ = now;
  RemoveUnusedSecrets();
}

bool Dispatcher::Join(const v1::Hello& hello, double now) {
  if (const Agent* holder = agents_->RequestName(hello, now)) {
    if (holder->connected) return false;
    Lose(std::string(holder->hello.incarnation()), "was replaced by a new process", now);
  }
  agents_->Connect(hello, now);
  queue_->AgentsChanged();
  return true;
}

void Dispatcher::Receive(const std::string& incarnation, const auto& events, double now) {
  uint64_t last = agents_->LastSequence(incarnation).value();
  std::optional<v1::Goodbye> goodbye;
  for (const v1::RunEvent& event : events) {
    if (event.sequence() != last + 1) continue;  // It is known, or the agent will send it again.
    ++last;
    if (event.has_goodbye()) goodbye = event.goodbye();
    runs_->Apply(incarnation, event, now);
  }
  agents_->SetLastSequence(incarnation, last);
  const Agent* agent = agents_->Find(incarnation);
  if (!goodbye || agent == nullptr) return;
  const scheduler::JobKey job = agent->Job();
  const std::string detail = Concat("the agent ", agent->hello.name(), " left");
  Remove(incarnation, AgentState::kLeft, Verdict::Failed(Reason::kInterrupted, detail), now);
  if (!job.id.empty() && !goodbye->interrupted() && agents_->InJob(job).empty()) {
    queue_->EndJob(job, "its agents left");
  }
}

bool Dispatcher::Hear(const std::string& incarnation, const v1::SessionRequest& request,
                      double now) {
  if (agents_->Find(incarnation) == nullptr) return false;
  agents_->RenewLease(incarnation, request, now);
  Receive(incarnation, request.events(), now);
  return true;
}

void Dispatcher::PickUpSpools(double now) {
  for (const std::string& id : agents_->WithChangedSpools()) {
    // An agent that never joined serves another coordinator.
    if (agents_->LastSequence(id)) Receive(id, ReadSpool(SpoolFile(context_.home, id)), now);
  }
}

void Dispatcher::Remove(const std::string& incarnation, AgentState state, const Verdict& verdict,
                        double now) {
  runs_->Abandon(agents_->At(incarnation), verdict, now);
  agents_->Remove(incarnation, state);
  queue_->AgentsChanged();
}

void Dispatcher::Lose(const std::string& incarnation, const std::string& why, double now) {
  // The agent may have finished its run, or said goodbye, without being heard.
  Receive(incarnation, ReadSpool(SpoolFile(context_.home, incarnation)), now);
  const Agent* agent = agents_->Find(incarnation);
  if (agent == nullptr) return;
  const std::string detail =
      Concat("agent lost: ", agent->hello.name(), " on ", agent->hello.node().host(), " ", why,
             "; check that node and its network");
  Remove(incarnation, AgentState::kLost, Verdict::Failed(Reason::kAgentLost, detail), now);
}

bool Dispatcher::LacksAgentOf(const v1::CampaignRequest& request) const {
  const auto is_its = [&](const auto& entry) {
    return entry.second.connected && entry.second.hello.command_id() == request.command_id();
  };
  return !request.command_id().empty() && std::ranges::none_of(state_.agents, is_its) &&
         !context_.store.Summarize(request.id());
}

bool Dispatcher::Cancel(const std::string& campaign_id) {
  if (!scheduler::IsOpen(Progress(campaign_id).state())) return false;
  Stop(campaign_id,
       {run::State::kCancelled, Name(Reason::kCancelled), "the campaign was cancelled"});
  return true;
}

void Dispatcher::Stop(const std::string& campaign_id, const Verdict& verdict) {
  runs_->Cancel(campaign_id, verdict);
  queue_->Cancel(campaign_id, verdict);
}

void Dispatcher::EndJob(const v1::JobEnded& ended, double now) {
  const scheduler::JobKey job{ended.job_id(), ended.cluster()};
  queue_->EndJob(job, ended.detail());
  for (const std::string& id : agents_->InJob(job)) Lose(id, "ended with Slurm job " + job.id, now);
}

void Dispatcher::Tick(double now) {
  // No agent can return or report to a coordinator that is paused, so that time does not count.
  const double gap_s = now - std::exchange(last_tick_, now);
  const double paused_s = gap_s > context_.timeouts.lease_s / 3 ? gap_s : 0;
  for (const auto& [id, why] : agents_->Expired(now, paused_s)) Lose(id, why, now);
  runs_->Tick(now, paused_s);
  queue_->Tick(now, paused_s);
}

Changes Dispatcher::Commit(double now) {
  for (const auto& [id, refusal] : queue_->TakeRefused()) {
    if (state_.campaigns.contains(id)) Stop(id, Verdict::Failed(Reason::kUnsupported, refusal));
  }
  while (queue_->CanAdvance()) {
    auto [started, wanted] = queue_->Advance(agents_->Sorted(), now);
    for (scheduler::ActiveRun& run : started) runs_->Start(std::move(run), now);
    agents_->SetWanted(wanted);
  }
  context_.store.Commit();
  // Files go only after the commit, since a rollback would need them again.
  for (const auto& [id, sequence] : context_.changes.removed) agents_->RemoveSpool(id);
  const auto is_open = [&](const std::string& id) { return state_.campaigns.contains(id); };
  if (!std::ranges::all_of(context_.changes.campaigns, is_open)) RemoveUnusedSecrets();
  return std::exchange(context_.changes, {});
}

void Dispatcher::RemoveUnusedSecrets() const {
  store::RemoveSecrets(context_.home,
                       [&](const auto& id) { return state_.campaigns.contains(id); });
}

std::optional<v1::SessionResponse> Dispatcher::Orders(const std::string& incarnation) const {
  const Agent* agent = agents_->Find(incarnation);
  if (agent == nullptr) return std::nullopt;
  v1::SessionResponse orders;
  orders.set_acknowledged(agent->last_sequence);
  orders.set_heartbeat_s(context_.timeouts.HeartbeatSeconds());
  orders.set_wanted(agent->wanted);
  if (!agent->run_id.empty()) *orders.mutable_assignment() = runs_->AssignmentOf(*agent);
  return orders;
}

v1::WatchResponse Dispatcher::Progress(const std::string& campaign_id) const {
  const auto open = state_.campaigns.find(campaign_id);
  if (open != state_.campaigns.end()) return ProgressOf(open->second, state_);
  if (auto stored = context_.store.Summarize(campaign_id)) return std::move(*stored);
  throw InputError(Concat("there is no campaign '", campaign_id, "'"), "see `trainbench status`");
}

}  // namespace trainbench::server
