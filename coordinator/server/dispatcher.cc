// Campaigns and the queue. What agents report is handled in dispatcher_agents.cc.
#include "coordinator/server/dispatcher.h"

#include <algorithm>

#include "common/base/program.h"
#include "common/base/text.h"
#include "common/protocol/json.h"
#include "common/protocol/spool.h"
#include "coordinator/scheduler/settings.h"
#include "coordinator/store/secret_files.h"

namespace trainbench::server {
namespace {

using scheduler::ActiveRun;
using scheduler::AgentList;
using scheduler::Campaign;
using scheduler::Case;
using scheduler::Lane;
using scheduler::Verdict;
using scheduler::WaitReason;

InputError UnknownCampaign(const std::string& id) {
  return {"there is no campaign '" + id + "'", "see `trainbench status`"};
}

std::string Describe(const v1::Target& target) {
  if (!target.job_id().empty()) return "Slurm job " + target.job_id();
  return target.agent_names().empty() ? target.hardware_kind() : Join(target.agent_names(), "+");
}

v1::RunProgress ProgressOf(const ActiveRun& run) {
  v1::RunProgress progress;
  progress.set_run_id(run.run.id);
  progress.set_workload(run.spec.workload());
  progress.set_state("running");
  progress.set_node(run.seats.front().node);
  progress.set_activity(run.activity);
  const v1::Window& done = run.measured;
  if (done.seconds() <= 0) return progress;
  if (done.samples() > 0) {
    progress.set_samples_per_s(done.samples() * scheduler::RankCount(run.spec) / done.seconds());
  }
  if (run.planned_steps > 0) {
    progress.set_fraction(static_cast<double>(done.steps()) / run.planned_steps);
  } else if (run.spec.length().seconds() > 0) {
    progress.set_fraction(std::min(1.0, done.seconds() / run.spec.length().seconds()));
  }
  return progress;
}

}  // namespace

Dispatcher::Dispatcher(store::Store& store, std::filesystem::path home, Timeouts timeouts,
                       double now)
    : store_(store), home_(std::move(home)), timeouts_(timeouts) {
  Reload(now);
}

void Dispatcher::Reload(double now) {
  store_.Rollback();
  state_ = store_.Load();
  need_cases_.clear();
  need_rounds_.clear();
  spent_spools_.clear();
  spool_sizes_.clear();
  ready_ = {};
  changes_ = {};
  last_tick_ = now;
  need_fewer_secrets_ = true;
  for (auto& [id, agent] : state_.agents) {
    agent.heard_at = now;
    agent.awaited = true;
  }
  for (auto& [id, campaign] : state_.campaigns) {
    try {
      campaign.settings = scheduler::ExpandSweeps(campaign.request);
    } catch (const InputError& error) {
      // Another release accepted it. That must not keep this one from the whole home.
      Log("campaign " + id + " gains no more cases: " + error.what());
    }
    campaign.placed.resize(campaign.settings.size());
    if (!campaign.jobs.empty()) with_jobs_.insert(id);
    for (auto& [key, lane] : campaign.lanes) ready_.Update(campaign, lane);
  }
  AgentsChanged();
}

bool Dispatcher::LacksAgentOf(const v1::CampaignRequest& request) const {
  const auto is_its = [&](const auto& entry) {
    return entry.second.connected && entry.second.hello.command_id() == request.command_id();
  };
  return !request.command_id().empty() && std::ranges::none_of(state_.agents, is_its) &&
         !store_.FindCampaign(request.id());
}

void Dispatcher::Submit(const v1::CampaignRequest& request) {
  v1::CampaignRequest concealed = request;
  ConcealSecrets(concealed);
  const Secrets secrets(concealed.secrets());
  concealed.clear_secrets();
  Campaign campaign{.request = scheduler::Completed(std::move(concealed))};
  if (const auto earlier = store_.FindRequest(request.id())) {
    if (MessageKey(*earlier) == MessageKey(campaign.request)) return;
    throw InputError("another campaign has the id '" + request.id() + "'", "draw a new one");
  }
  campaign.settings = scheduler::ExpandSweeps(campaign.request);
  campaign.placed.resize(campaign.settings.size());
  for (const v1::SlurmJob& job : request.jobs()) {
    if (job.id().empty() || job.partition().empty()) {
      throw InputError("a Slurm job lacks its id or partition", "give both");
    }
    campaign.jobs.push_back({job});
  }
  store::KeepSecrets(home_, request.id(), secrets);
  store_.AddCampaign(campaign.request);
  store_.SaveGrowth(campaign);
  state_.campaigns[request.id()] = std::move(campaign);
  need_cases_.insert(request.id());
  if (!request.jobs().empty()) with_jobs_.insert(request.id());
  TellCommandsAgent(request);
}

bool Dispatcher::Cancel(const std::string& campaign_id) {
  const auto found = state_.campaigns.find(campaign_id);
  if (found == state_.campaigns.end()) {
    if (!store_.FindCampaign(campaign_id)) throw UnknownCampaign(campaign_id);
    return false;
  }
  const Verdict verdict{"cancelled", "cancelled", "the campaign was cancelled"};
  for (auto& [id, run] : state_.runs) {
    if (run.campaign_id == campaign_id) Conclude(run, verdict, 0);
  }
  for (const auto& [key, lane] : found->second.lanes) {
    for (const scheduler::Run& run : lane.queue) EndRun(found->second, run, verdict);
    ready_.Forget(lane);
  }
  Close(found->second, "cancelled");
  state_.campaigns.erase(found);
  changes_.campaigns.insert(campaign_id);
  need_schedule_ = true;
  return true;
}

void Dispatcher::MarkJobEnded(const scheduler::JobKey& key, const std::string& detail) {
  for (auto& [id, campaign] : state_.campaigns) {
    for (scheduler::Job& job : campaign.jobs) {
      if (!job.Key().Matches(key) || job.ended) continue;
      job.ended = true;
      job.detail = detail;
      store_.SaveGrowth(campaign);
      need_cases_.insert(id);
      need_schedule_ = need_all_reasons_ = true;
    }
  }
}

// It stays while its command has an open campaign.
void Dispatcher::TellCommandsAgent(const v1::CampaignRequest& request) {
  if (request.command_id().empty()) return;
  for (const auto& [id, agent] : state_.agents) {
    if (agent.hello.command_id() == request.command_id()) changes_.agents.insert(id);
  }
}

void Dispatcher::Close(const Campaign& campaign, const std::string& state) {
  store_.CloseCampaign(campaign.request.id(), state);
  TellCommandsAgent(campaign.request);
  need_fewer_secrets_ = true;
}

void Dispatcher::AgentsChanged() {
  for (const auto& [id, campaign] : state_.campaigns) need_cases_.insert(id);
  need_schedule_ = need_all_reasons_ = true;
}

AgentList Dispatcher::SortedAgents() const {
  AgentList agents;
  for (const auto& [id, agent] : state_.agents) agents.push_back(&agent);
  std::ranges::sort(agents, {}, [](const auto* agent) -> auto& { return agent->hello.name(); });
  return agents;
}

Dispatcher::Changes Dispatcher::Settle(double now) {
  while (need_schedule_ || !need_cases_.empty() || !need_rounds_.empty()) {
    const AgentList agents = SortedAgents();
    for (const std::string& id : std::exchange(need_cases_, {})) {
      if (state_.campaigns.contains(id)) AddCases(state_.campaigns.at(id), agents);
    }
    for (const std::string& id : std::exchange(need_rounds_, {})) {
      if (state_.campaigns.contains(id)) AddRounds(state_.campaigns.at(id));
    }
    if (std::exchange(need_schedule_, false)) Schedule(agents, now);
  }
  std::erase_if(state_.runs, [](const auto& entry) {
    return entry.second.final &&
           std::ranges::all_of(entry.second.seats, &scheduler::Seat::released);
  });
  store_.Commit();
  if (std::exchange(need_fewer_secrets_, false)) {
    store::RemoveSecrets(home_,
                         [&](const std::string& id) { return state_.campaigns.contains(id); });
  }
  for (const std::string& incarnation : std::exchange(spent_spools_, {})) {
    spool_sizes_.erase(incarnation);
    std::error_code ignored;
    std::filesystem::remove(SpoolFile(home_, incarnation), ignored);
  }
  return std::exchange(changes_, {});
}

void Dispatcher::AddCases(Campaign& campaign, const AgentList& agents) {
  need_rounds_.insert(campaign.request.id());
  if (!serves_agents_ && campaign.jobs.empty()) return;
  scheduler::Growth growth = scheduler::PlanCases(campaign, agents);
  campaign.placed = std::move(growth.placed);
  campaign.jobs = std::move(growth.jobs);
  store_.SaveGrowth(campaign);
  for (scheduler::NewCase& added : growth.cases) {
    const size_t index = campaign.cases.size();
    campaign.lanes[MessageKey(added.target)].cases.push_back(index);
    campaign.cases.push_back({.id = Concat(campaign.request.id(), "-c", index + 1),
                              .spec = std::move(added.spec),
                              .target = std::move(added.target)});
    store_.AddCase(campaign, index);
    if (added.failure) {
      EndRun(campaign, QueueRun(campaign, index, 0),
             {"failed", added.failure->reason(), added.failure->detail()});
    }
  }
}

scheduler::Run Dispatcher::QueueRun(Campaign& campaign, size_t case_index, uint32_t round) {
  const std::string id = Concat(campaign.request.id(), "-r", ++campaign.run_count);
  changes_.campaigns.insert(campaign.request.id());
  return {store_.QueueRun(id, campaign.cases[case_index], round), id, case_index};
}

void Dispatcher::AddRounds(Campaign& campaign) {
  for (auto& [key, lane] : campaign.lanes) {
    if (lane.running || !lane.queue.empty()) continue;
    const std::vector<size_t> round = scheduler::PlanRound(campaign, lane);
    if (round.empty()) continue;
    if (scheduler::HasEnoughRounds(campaign, lane)) {
      for (const size_t index : round) {
        campaign.cases[index].closed = true;
        store_.SaveCaseProgress(campaign.cases[index]);
      }
      continue;
    }
    ++lane.rounds;
    for (const size_t index : round) lane.queue.push_back(QueueRun(campaign, index, lane.rounds));
    ready_.Update(campaign, lane);
    need_schedule_ = true;
  }
  if (!scheduler::IsComplete(campaign)) return;
  const std::string id = campaign.request.id();
  Close(campaign, "complete");
  changes_.campaigns.insert(id);
  state_.campaigns.erase(id);
}

void Dispatcher::Schedule(const AgentList& agents, double now) {
  const size_t idle = std::ranges::count(agents, "", &scheduler::Agent::run_id);
  const bool all = std::exchange(need_all_reasons_, false);
  if (all) next_orphan_deadline_.reset();
  const std::vector<ReadyLanes::Entry> ready = ready_.Due(all ? SIZE_MAX : idle + 1);
  std::vector<const Case*> queue;
  queue.reserve(ready.size());
  for (const auto& [campaign, lane] : ready) {
    queue.push_back(&campaign->cases[lane->queue.front().case_index]);
  }

  const scheduler::Plan plan = scheduler::PlanFirstFit(queue, agents, now);
  for (size_t i = 0; i < ready.size(); ++i) {
    const auto& [chosen, reason] = plan.decisions[i];
    chosen.empty() ? Wait(*ready[i].first, *ready[i].second, reason, now)
                   : Start(*ready[i].first, *ready[i].second, chosen, now);
  }
  MarkWanted(plan);
}

// An agent also stays for runs that are behind others in their lane, and for its job's campaign
// while that waits for the job's other nodes.
void Dispatcher::MarkWanted(const scheduler::Plan& plan) {
  std::set<std::string> needed_jobs;
  std::erase_if(with_jobs_, [&](const auto& id) { return !state_.campaigns.contains(id); });
  for (const std::string& id : with_jobs_) {
    const Campaign& campaign = state_.campaigns.at(id);
    for (const scheduler::Job& job : campaign.jobs) {
      if (job.Pending()) needed_jobs.insert(job.slurm.id());
    }
    for (const auto& [key, lane] : campaign.lanes) {
      const std::string& job_id = campaign.cases[lane.cases.front()].target.job_id();
      if (lane.running && !job_id.empty()) needed_jobs.insert(job_id);
    }
  }
  for (auto& [id, agent] : state_.agents) {
    const bool wanted = plan.wanted.contains(&agent) || needed_jobs.contains(agent.JobId());
    if (std::exchange(agent.wanted, wanted) != wanted) changes_.agents.insert(id);
  }
}

void Dispatcher::Start(Campaign& campaign, Lane& lane, const AgentList& agents, double now) {
  ActiveRun run{.run = lane.queue.front(), .campaign_id = campaign.request.id(), .started_at = now};
  run.spec = scheduler::CompleteSpec(campaign, campaign.cases[run.run.case_index]);
  for (const scheduler::Agent* agent : agents) {
    const std::string& incarnation = agent->hello.incarnation();
    run.seats.push_back({incarnation, scheduler::NodeName(agent->hello)});
    state_.agents.at(incarnation).run_id = run.run.id;
    changes_.agents.insert(incarnation);
  }
  store_.StartRun(run);
  lane.queue.pop_front();
  lane.running = true;
  ready_.Update(campaign, lane);
  lane.orphaned_at.reset();
  changes_.campaigns.insert(run.campaign_id);
  const std::string id = run.run.id;
  state_.runs.emplace(id, std::move(run));
}

void Dispatcher::Wait(Campaign& campaign, Lane& lane, WaitReason reason, double now) {
  scheduler::Run& run = lane.queue.front();
  const Case& waiting = campaign.cases[run.case_index];
  const std::string target = Describe(waiting.target);
  std::string code = "agents_busy";
  std::string detail = "waiting for agents that other runs use (" + target + ")";
  if (reason == WaitReason::kAgentsBusy) {
    lane.orphaned_at.reset();
  } else {
    const bool short_of_time = reason == WaitReason::kTimeLimit;
    code = short_of_time ? "time_limit" : "no_agent";
    detail = short_of_time
                 ? "the run cannot end before the time limit of " + target + "; raise --time"
             : !waiting.target.command_id().empty()
                 ? "the agent that its command started has gone; see coordinator.log in the home, "
                   "and repeat the campaign with --like"
                 : "too few agents are left of " + target + "; see `trainbench agents`";
    const auto job = std::ranges::find(campaign.jobs, waiting.target.job_id(),
                                       [](const auto& of) -> auto& { return of.slurm.id(); });
    if (!lane.orphaned_at) lane.orphaned_at = now;
    const double deadline = *lane.orphaned_at + timeouts_.lease_s;
    // Slurm may start an interrupted job again, so only its end ends the wait.
    const bool of_job = job != campaign.jobs.end();
    // Nobody else can bring a command's own agent back.
    const bool waits = campaign.request.wait() && waiting.target.command_id().empty();
    if (of_job ? job->ended || short_of_time : !waits && now >= deadline) {
      if (of_job && job->ended) detail = target + " has ended: " + job->detail;
      EndRun(campaign, run, {"failed", code, detail});
      lane.queue.pop_front();
      ready_.Update(campaign, lane);
      need_schedule_ = true;
      return;
    }
    if (!of_job && !waits) {
      next_orphan_deadline_ = std::min(deadline, next_orphan_deadline_.value_or(deadline));
    }
  }
  if (run.waiting_detail == detail) return;
  run.waiting_detail = detail;
  store_.SetWaiting(run.row, code, detail);
  changes_.campaigns.insert(campaign.request.id());
}

void Dispatcher::Conclude(ActiveRun& run, const Verdict& verdict, double now) {
  if (std::exchange(run.final, true)) return;
  Campaign& campaign = state_.campaigns.at(run.campaign_id);
  Case& of = campaign.cases[run.run.case_index];
  Lane& lane = campaign.lanes.at(MessageKey(of.target));
  if (verdict.state == "succeeded") {
    of.rates[lane.rounds] = store_.SaveResult(run, of.id);
    if (run.spec.model().max_batch()) of.found_batch = run.started_batch;
    if (run.started_at) of.last_duration_s = now - *run.started_at;
  }
  EndRun(campaign, run.run, verdict);
  lane.running = false;
  ready_.Update(campaign, lane);
  for (const scheduler::Seat& seat : run.seats) changes_.agents.insert(seat.incarnation);
  need_schedule_ = true;
}

void Dispatcher::EndRun(Campaign& campaign, const scheduler::Run& run, const Verdict& verdict) {
  Case& of = campaign.cases[run.case_index];
  const bool good = verdict.state == "succeeded";
  of = scheduler::AfterRun(std::move(of), good ? "" : verdict.reason, campaign.request.repeat());
  store_.EndRun(run.row, verdict);
  store_.SaveCaseProgress(of);
  need_rounds_.insert(campaign.request.id());
  changes_.campaigns.insert(campaign.request.id());
}

v1::WatchResponse Dispatcher::Progress(const std::string& campaign_id) const {
  constexpr int kMostListed = 20;
  v1::WatchResponse progress;
  const auto found = state_.campaigns.find(campaign_id);
  if (found == state_.campaigns.end()) {
    const auto summary = store_.FindCampaign(campaign_id);
    if (!summary) throw UnknownCampaign(campaign_id);
    progress.set_state(summary->state);
    progress.set_ended_runs(summary->runs);
    progress.set_planned_runs(summary->runs);
    return progress;
  }
  const Campaign& campaign = found->second;
  for (const auto& [id, run] : state_.runs) {
    if (run.campaign_id == campaign_id && !run.final && progress.runs_size() < kMostListed) {
      v1::RunProgress& running = *progress.add_runs() = ProgressOf(run);
      running.set_case_id(campaign.cases[run.run.case_index].id);
    }
  }
  uint64_t ended = campaign.run_count;
  for (const auto& [key, lane] : campaign.lanes) {
    ended -= lane.queue.size() + (lane.running ? 1 : 0);
    if (lane.running || lane.queue.empty() || progress.runs_size() >= kMostListed) continue;
    v1::RunProgress& next = *progress.add_runs();
    next.set_run_id(lane.queue.front().id);
    next.set_workload(campaign.cases[lane.queue.front().case_index].spec.workload());
    next.set_case_id(campaign.cases[lane.queue.front().case_index].id);
    next.set_state("queued");
    next.set_activity(lane.queue.front().waiting_detail);
  }
  uint64_t expected = 0;
  for (const Case& of : campaign.cases) {
    if (!of.closed) expected += campaign.request.repeat() - of.succeeded;
  }
  progress.set_state("open");
  progress.set_ended_runs(ended);
  progress.set_planned_runs(ended + expected);
  return progress;
}

}  // namespace trainbench::server
