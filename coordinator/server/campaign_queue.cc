#include "coordinator/server/campaign_queue.h"

#include "common/base/program.h"
#include "common/base/text.h"
#include "common/protocol/json.h"
#include "coordinator/scheduler/planner.h"
#include "coordinator/scheduler/settings.h"
#include "coordinator/store/secret_files.h"

namespace trainbench::server {
namespace {

using run::Reason;
using scheduler::ActiveRun;
using scheduler::AgentList;
using scheduler::Campaign;
using scheduler::Case;
using scheduler::Verdict;

// --repeat auto gives up on a case whose first runs were all unsteady, since it has no interval.
constexpr uint32_t kMostUnsteadyRuns = 3;

std::string Describe(const v1::Target& target) {
  if (!target.job_id().empty()) return "Slurm job " + target.job_id();
  return target.agent_names().empty() ? target.hardware_kind() : Join(target.agent_names(), "+");
}

std::string DescribeWait(Reason reason, const v1::Target& target) {
  if (reason == Reason::kAgentsBusy) {
    return Concat("waiting for agents that other runs use (", Describe(target), ")");
  }
  if (reason == Reason::kTimeLimit) {
    return "the run cannot end before the time limit of " + Describe(target) + "; raise --time";
  }
  if (target.command_id().empty()) {
    return Concat("too few agents are left of ", Describe(target), "; see `trainbench agents`");
  }
  return "the agent that its command started has gone; see coordinator.log in the home, "
         "and repeat the campaign with --like";
}

}  // namespace

CampaignQueue::CampaignQueue(Context& context, Campaigns& campaigns)
    : context_(context), campaigns_(campaigns) {
  for (auto& [id, campaign] : campaigns_) {
    try {
      campaign.settings = scheduler::ExpandSweeps(campaign.request);
    } catch (const InputError& error) {
      // Another release accepted the request. One such campaign must not block the whole home.
      Log(Concat("campaign ", id, " cannot go on: ", error.what()));
      refused_[id] = error.what();
    }
    campaign.placed.resize(campaign.settings.size());
    if (!campaign.jobs.empty()) with_jobs_.insert(id);
    for (auto& [key, lane] : campaign.lanes) ready_.Update(campaign, lane);
  }
  AgentsChanged();
}

void CampaignQueue::Submit(const v1::CampaignRequest& request) {
  const std::string& id = request.id();
  v1::CampaignRequest concealed = request;
  ConcealSecrets(concealed);  // The sender need not be our own client.
  const Secrets secrets(concealed.secrets());
  concealed.clear_secrets();
  Campaign campaign{.request = scheduler::Completed(std::move(concealed))};
  if (const auto earlier = context_.store.FindRequest(id)) {
    if (MessageKey(*earlier) == MessageKey(campaign.request)) return;
    throw InputError(Concat("another campaign has the id '", id, "'"), "draw a new one");
  }
  campaign.settings = scheduler::ExpandSweeps(campaign.request);
  campaign.placed.resize(campaign.settings.size());
  for (const v1::SlurmJob& job : request.jobs()) {
    if (job.id().empty() || job.partition().empty()) {
      throw InputError("a Slurm job lacks its id or partition", "give both");
    }
    campaign.jobs.push_back({job});
  }
  store::KeepSecrets(context_.home, id, secrets);
  context_.store.AddCampaign(campaign.request);
  context_.store.SavePlacement(campaign);
  campaigns_[id] = std::move(campaign);
  needs_cases_.insert(id);
  if (!request.jobs().empty()) with_jobs_.insert(id);
}

void CampaignQueue::Cancel(const std::string& id, const Verdict& verdict) {
  Campaign& campaign = campaigns_.at(id);
  for (const auto& [key, lane] : campaign.lanes) {
    for (const scheduler::Run& run : lane.queue) EndRun(campaign, run, verdict);
    ready_.Forget(lane);
  }
  needs_rounds_.insert(id);  // Its agents may no longer be wanted.
  Close(campaign, scheduler::CampaignState::kCancelled);
}

void CampaignQueue::Close(const Campaign& campaign, scheduler::CampaignState state) {
  const std::string id = campaign.request.id();
  context_.store.CloseCampaign(id, state);
  context_.changes.campaigns.insert(id);
  with_jobs_.erase(id);
  campaigns_.erase(id);
}

void CampaignQueue::EndJob(const scheduler::JobKey& key, const std::string& detail) {
  for (auto& [id, campaign] : campaigns_) {
    for (scheduler::Job& job : campaign.jobs) {
      if (!job.Key().Matches(key) || job.ended) continue;
      job.ended = true;
      job.detail = detail;
      context_.store.SavePlacement(campaign);
      needs_cases_.insert(id);
      review_all_ = true;
    }
  }
}

void CampaignQueue::AgentsChanged() {
  for (const auto& [id, campaign] : campaigns_) needs_cases_.insert(id);
  review_all_ = true;
}

void CampaignQueue::Tick(double now, double paused_s) {
  if (next_deadline_ && now >= *next_deadline_) review_all_ = true;
  if (paused_s == 0) return;
  for (auto& [id, campaign] : campaigns_) {
    for (auto& [key, lane] : campaign.lanes) {
      if (lane.orphaned_at) lane.orphaned_at = std::min(now, *lane.orphaned_at + paused_s);
    }
  }
}

CampaignQueue::Dispatch CampaignQueue::Advance(const AgentList& agents, double now) {
  for (const std::string& id : std::exchange(needs_cases_, {})) {
    if (campaigns_.contains(id)) AddCases(campaigns_.at(id), agents);
  }
  for (const std::string& id : std::exchange(needs_rounds_, {})) {
    if (campaigns_.contains(id)) AddRounds(campaigns_.at(id));
  }

  const size_t idle = std::ranges::count(agents, "", &scheduler::Agent::run_id);
  const std::vector<ReadyLane> ready = ready_.Due(review_all_ ? SIZE_MAX : idle + 1);
  if (std::exchange(review_all_, false)) next_deadline_.reset();
  std::vector<const Case*> queue(ready.size());
  std::ranges::transform(ready, queue.begin(), [](const auto& lane) { return &lane.NextCase(); });
  scheduler::Plan plan = scheduler::PlanFirstFit(queue, agents, now);
  Dispatch dispatch{.wanted = std::move(plan.wanted)};
  for (size_t i = 0; i < ready.size(); ++i) {
    if (const auto& [chosen, reason] = plan.decisions[i]; chosen.empty()) {
      Wait(ready[i], reason, now);
    } else {
      dispatch.started.push_back(Start(ready[i], chosen));
    }
  }
  AddReservedAgents(agents, dispatch);
  return dispatch;
}

void CampaignQueue::AddCases(Campaign& campaign, const AgentList& agents) {
  needs_rounds_.insert(campaign.request.id());
  auto planned = scheduler::PlanCases(campaign, agents);
  campaign.placed = std::move(planned.placed);
  campaign.jobs = std::move(planned.jobs);
  context_.store.SavePlacement(campaign);
  for (scheduler::NewCase& added : planned.cases) {
    const size_t index = campaign.cases.size();
    campaign.lanes[MessageKey(added.target)].cases.push_back(index);
    campaign.cases.push_back({.id = Concat(campaign.request.id(), "-c", index + 1),
                              .spec = std::move(added.spec),
                              .target = std::move(added.target)});
    context_.store.AddCase(campaign, index);
    if (added.failure) EndRun(campaign, QueueRun(campaign, index, 0), *added.failure);
  }
}

void CampaignQueue::AddRounds(Campaign& campaign) {
  for (auto& [key, lane] : campaign.lanes) {
    if (lane.running || !lane.queue.empty()) continue;
    const std::vector<size_t> round = scheduler::PlanRound(campaign, lane);
    if (round.empty()) continue;
    if (scheduler::HasEnoughRounds(campaign, lane)) {
      for (const size_t index : round) {
        campaign.cases[index].closed = true;
        context_.store.SaveCaseProgress(campaign.cases[index]);
      }
      continue;
    }
    ++lane.rounds;
    for (const size_t index : round) lane.queue.push_back(QueueRun(campaign, index, lane.rounds));
    ready_.Update(campaign, lane);
  }
  if (scheduler::IsComplete(campaign)) Close(campaign, scheduler::CampaignState::kComplete);
}

scheduler::Run CampaignQueue::QueueRun(Campaign& campaign, size_t case_index, uint32_t round) {
  const std::string id = Concat(campaign.request.id(), "-r", ++campaign.run_count);
  context_.changes.campaigns.insert(campaign.request.id());
  return {context_.store.QueueRun(id, campaign.cases[case_index], round), id, case_index};
}

// A Slurm job's agents also stay while one of its lanes is busy, and while its other nodes are
// missing. A command's agent stays exactly as long as the command has an open campaign.
void CampaignQueue::AddReservedAgents(const AgentList& agents, Dispatch& dispatch) const {
  std::set<std::string> needed_jobs;
  for (const std::string& id : with_jobs_) {
    const Campaign& campaign = campaigns_.at(id);
    for (const scheduler::Job& job : campaign.jobs) {
      if (job.Pending()) needed_jobs.insert(job.slurm.id());
    }
    for (const auto& [key, lane] : campaign.lanes) {
      const std::string& job_id = campaign.cases[lane.cases.front()].target.job_id();
      if (lane.running && !job_id.empty()) needed_jobs.insert(job_id);
    }
  }
  for (const scheduler::Agent* agent : agents) {
    const std::string& command = agent->hello.command_id();
    const auto is_its = [&](const auto& it) { return it.second.request.command_id() == command; };
    if (!command.empty()) dispatch.wanted.erase(agent);
    if (command.empty() ? needed_jobs.contains(agent->JobId())
                        : std::ranges::any_of(campaigns_, is_its)) {
      dispatch.wanted.insert(agent);
    }
  }
}

ActiveRun CampaignQueue::Start(const ReadyLane& ready, const AgentList& agents) {
  const auto [campaign, lane] = ready;
  ActiveRun run{lane->queue.front(), campaign->request.id(),
                scheduler::CompleteSpec(*campaign, ready.NextCase())};
  for (const scheduler::Agent* agent : agents) {
    run.participants.push_back({agent->hello.incarnation(), scheduler::NodeName(agent->hello)});
  }
  lane->queue.pop_front();
  lane->running = true;
  lane->orphaned_at.reset();
  ready_.Update(*campaign, *lane);
  context_.changes.campaigns.insert(run.campaign_id);
  return run;
}

void CampaignQueue::Wait(const ReadyLane& ready, Reason reason, double now) {
  const auto [campaign, lane] = ready;
  const v1::Target& target = ready.NextCase().target;
  const auto job = std::ranges::find(campaign->jobs, target.job_id(),
                                     [](const auto& it) -> auto& { return it.slurm.id(); });
  std::string detail = DescribeWait(reason, target);
  bool gives_up = false;
  if (reason == Reason::kAgentsBusy) {
    lane->orphaned_at.reset();
  } else if (job != campaign->jobs.end()) {
    // Slurm may start an interrupted job again, so there is no deadline.
    gives_up = job->ended || reason == Reason::kTimeLimit;
    if (job->ended) detail = Concat(Describe(target), " has ended: ", job->detail);
  } else if (!campaign->request.wait() || !target.command_id().empty()) {
    // Nobody else can bring a command's own agent back, so --wait does not apply to it.
    if (!lane->orphaned_at) lane->orphaned_at = now;
    const double deadline = *lane->orphaned_at + context_.timeouts.lease_s;
    gives_up = now >= deadline;
    if (!gives_up) next_deadline_ = std::min(deadline, next_deadline_.value_or(deadline));
  }
  scheduler::Run& run = lane->queue.front();
  if (gives_up) {
    EndRun(*campaign, run, Verdict::Failed(reason, detail));
    lane->queue.pop_front();
    ready_.Update(*campaign, *lane);
  } else if (std::exchange(run.waiting_detail, detail) != detail) {
    context_.store.SetWaiting(run.row, reason, detail);
    context_.changes.campaigns.insert(campaign->request.id());
  }
}

const Case& CampaignQueue::CaseOf(const ActiveRun& run) const {
  return campaigns_.at(run.campaign_id).cases[run.run.case_index];
}

const Case& CampaignQueue::PinWork(const ActiveRun& run, const std::string& hash,
                                   const std::string& origin) {
  Case& run_case = campaigns_.at(run.campaign_id).cases[run.run.case_index];
  if (run_case.work_hash.empty()) {
    run_case.work_hash = hash;
    run_case.work_origin = origin;
    context_.store.SaveCaseProgress(run_case);
  }
  return run_case;
}

void CampaignQueue::Finish(const ActiveRun& run, const Verdict& verdict, double now) {
  Campaign& campaign = campaigns_.at(run.campaign_id);
  Case& run_case = campaign.cases[run.run.case_index];
  scheduler::Lane& lane = campaign.lanes.at(MessageKey(run_case.target));
  if (verdict.state == run::State::kSucceeded) {
    if (const auto rate = context_.store.SaveResult(run, run_case.id, verdict))
      run_case.rates[lane.rounds] = *rate;
    if (run.spec.model().max_batch() || run.spec.script().max_batch())
      run_case.found_batch = run.started_batch;
    if (run.started_at) run_case.last_duration_s = now - *run.started_at;
  }
  EndRun(campaign, run.run, verdict);
  lane.running = false;
  ready_.Update(campaign, lane);
}

void CampaignQueue::EndRun(Campaign& campaign, const scheduler::Run& run, const Verdict& verdict) {
  Case& run_case = campaign.cases[run.case_index];
  const std::string failure = verdict.state == run::State::kSucceeded ? "" : verdict.reason;
  run_case = scheduler::AfterRun(std::move(run_case), failure, campaign.request.repeat());
  if (campaign.request.auto_repeat() && run_case.rates.empty() &&
      run_case.succeeded >= kMostUnsteadyRuns) {
    run_case.closed = true;
  }
  context_.store.EndRun(run.row, verdict);
  context_.store.SaveCaseProgress(run_case);
  needs_rounds_.insert(campaign.request.id());
  context_.changes.campaigns.insert(campaign.request.id());
}

}  // namespace trainbench::server
