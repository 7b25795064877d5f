#include "coordinator/scheduler/planner.h"

#include <algorithm>
#include <unordered_set>

#include "common/base/text.h"
#include "common/protocol/json.h"
#include "coordinator/scheduler/builtins.h"
#include "coordinator/scheduler/obstacle.h"
#include "coordinator/scheduler/ranks_per_gpu.h"
#include "coordinator/scheduler/scripts.h"
#include "coordinator/scheduler/settings.h"
#include "coordinator/scheduler/targets.h"
#include "coordinator/statistics/rounds.h"

namespace trainbench::scheduler {
namespace {

// A run that is lost to the infrastructure is replaced at most so often.
constexpr uint32_t kMostReplacements = 2;
// This allows for starting the worker, warming up and testing.
constexpr double kOverheadSeconds = 20;

// Neither a trace nor a length's adapting makes cases unlike.
std::string CaseKey(v1::RunSpec spec, const v1::Target& target) {
  if (spec.has_script()) spec.mutable_script()->clear_trace();
  spec.mutable_length()->clear_adapts();
  const std::string key = MessageKey(spec);
  return std::to_string(key.size()) + ':' + key + MessageKey(target);
}

// The key covers all that ChooseTargets reads of a setting.
std::string ChoiceKey(const Setting& setting) {
  return Concat(ObstacleKey(setting.spec), ' ', setting.spec.model().shard(), ' ',
                TensorParallelCount(setting.spec), ' ', setting.per_gpu, setting.each, setting.on);
}

std::string Backend(const v1::RunSpec& spec) {
  if (spec.has_script()) return "";  // It chooses its own.
  if (!EngineTraitsOf(spec).first_rank_computes) return TraitsOf(DeviceOf(spec).value()).backend;
  return spec.nodes() > 1 ? "MultiWorkerMirroredStrategy" : "MirroredStrategy";
}

v1::RunSpec Resolve(const Setting& setting, const Choice& choice) {
  v1::RunSpec spec = run::IsGpu(choice.device) ? OnGpus(setting, choice.gpus) : setting.spec;
  spec.set_device(Name(choice.device));
  if (spec.has_collective()) ChooseMessageSizes(spec);
  // Without siblings a hardware thread is a whole core, so --smt changes nothing.
  if (choice.hardware_threads == choice.cores) spec.clear_smt();
  const uint32_t all = spec.smt() ? choice.hardware_threads : choice.cores;
  if (spec.threads() == 0) spec.set_threads(std::max(1U, all / spec.ranks_per_node()));
  if (RankCount(spec) > 1) spec.set_backend(Backend(spec));
  return spec;
}

// Beside other work, work for GPUs alone means "on all GPUs there are", which may be none.
bool IsOptional(const Setting& setting, const Campaign& campaign) {
  const auto needs_gpu = [](const Setting& s) { return NeedsGpu(s.spec); };
  return needs_gpu(setting) && setting.spec.device().empty() &&
         !std::ranges::all_of(campaign.settings, needs_gpu);
}

// Marks the jobs whose nodes are all there, and returns the agents that the campaign may use.
AgentList AgentsOfJobs(const AgentList& agents, std::vector<Job>& jobs) {
  AgentList own;
  for (Job& job : jobs) {
    const size_t before = own.size();
    std::ranges::copy_if(agents, std::back_inserter(own),
                         [&](const Agent* agent) { return agent->Job().Matches(job.Key()); });
    if (own.size() - before >= std::max(1U, job.slurm.nodes())) job.arrived = true;
  }
  return own;
}

// Only a command's own agent has its environment, so others serve it only if it asks for them.
AgentList AgentsFor(const Setting& setting, const v1::CampaignRequest& request, AgentList agents) {
  const std::string& command = request.command_id();
  if (setting.on.empty() && !setting.each && !request.wait()) {
    std::erase_if(agents, [&](const Agent* agent) { return agent->hello.command_id() != command; });
  }
  return agents;
}

v1::Target TargetOf(const Job& job) {
  v1::Target target;
  target.set_job_id(job.slurm.id());
  target.set_cluster(job.slurm.cluster());
  target.set_partition(job.slurm.partition());
  return target;
}

// Returns why a job that has just arrived cannot measure a setting that was meant for it. Otherwise
// other jobs' results would hide that its partition is missing.
std::optional<Verdict> Shortfall(const Job& job, const Setting& setting, AgentList agents,
                                 const std::vector<Choice>& choices) {
  const std::string& id = job.slurm.id();
  const auto is_its = [&](const Choice& choice) { return choice.target.job_id() == id; };
  if (!setting.on.empty() || setting.spec.nodes() > job.slurm.nodes() ||
      (OnGpu(setting.spec) && job.slurm.gpu_type().empty()) ||
      std::ranges::any_of(choices, is_its)) {
    return std::nullopt;
  }
  std::erase_if(agents, [&](const Agent* agent) { return agent->JobId() != id; });
  return Verdict::Failed(run::Reason::kNoAgent,
                         Concat("in Slurm job ", id, ", ", WhyUnmet(setting, agents),
                                "; run `trainbench doctor` in such a job"));
}

// Only a campaign's sole case keeps the name as it was given.
void NumberTraces(const Campaign& campaign, std::vector<NewCase>& cases) {
  size_t number = campaign.cases.size();
  if (number + cases.size() == 1 && campaign.settings.size() == 1 && campaign.jobs.size() <= 1)
    return;
  for (NewCase& added : cases) {
    ++number;
    const std::string& trace = added.spec.script().trace();
    if (!trace.empty()) added.spec.mutable_script()->set_trace(TraceOfCase(trace, number));
  }
}

// The case's first run has searched for it.
template <typename Work>
void UseFoundBatch(const Case& the_case, Work& work) {
  if (!work.max_batch() || the_case.found_batch == 0) return;
  work.set_max_batch(false);
  work.set_global_batch(the_case.found_batch);
}

}  // namespace

CasePlan PlanCases(const Campaign& campaign, const AgentList& all_agents) {
  CasePlan plan{.placed = campaign.placed, .jobs = campaign.jobs};
  const bool by_job = !campaign.jobs.empty();
  AgentList agents;
  const std::string& command = campaign.request.command_id();
  std::ranges::copy_if(all_agents, std::back_inserter(agents), [&](const Agent* agent) {
    return agent->connected &&
           (agent->hello.command_id().empty() || agent->hello.command_id() == command);
  });
  if (by_job) agents = AgentsOfJobs(agents, plan.jobs);
  const bool more_may_come =
      by_job ? std::ranges::any_of(plan.jobs, &Job::Pending)
             : campaign.request.wait() || std::ranges::any_of(all_agents, &Agent::awaited);

  std::unordered_set<std::string> known;
  for (const Case& had : campaign.cases) known.insert(CaseKey(had.spec, had.target));
  const auto add = [&](NewCase wanted) {
    if (known.size() >= kMostCases) return;
    if (known.insert(CaseKey(wanted.spec, wanted.target)).second) {
      plan.cases.push_back(std::move(wanted));
    }
  };
  std::map<std::string, std::vector<Choice>> choices;
  for (size_t i = 0; i < campaign.settings.size(); ++i) {
    const Setting& setting = campaign.settings[i];
    const auto [entry, is_new] = choices.try_emplace(ChoiceKey(setting));
    if (is_new)
      entry->second = ChooseTargets(setting, AgentsFor(setting, campaign.request, agents), by_job);
    for (const Choice& choice : entry->second) {
      v1::RunSpec spec = Resolve(setting, choice);
      if (spec.has_collective() && RankCount(spec) < 2) continue;
      add({std::move(spec), choice.target});
      plan.placed[i] = true;
    }
    for (size_t j = 0; j < plan.jobs.size(); ++j) {
      const Job& job = plan.jobs[j];
      const bool exempt = IsOptional(setting, campaign) && job.slurm.gpu_type().empty();
      if (job.arrived && !campaign.jobs[j].arrived && !exempt) {
        if (const auto failure = Shortfall(job, setting, agents, entry->second)) {
          add({setting.spec, TargetOf(job), failure});
          plan.placed[i] = true;
        }
      }
      if (job.arrived || !job.ended) continue;
      add({setting.spec, TargetOf(job),
           Verdict::Failed(run::Reason::kJobEnded,
                           Concat("Slurm job ", job.slurm.id(),
                                  job.slurm.node().empty() ? "" : " for " + job.slurm.node(),
                                  " ended before its agents joined: ", job.detail))});
      plan.placed[i] = true;
    }
    if (plan.placed[i] || more_may_come) continue;
    plan.placed[i] = true;
    if (IsOptional(setting, campaign)) continue;
    v1::Target target;
    // The whole selector stands in the tag, to keep unmet selectors apart and for --like.
    target.set_tag(setting.on);
    const AgentList candidates = AgentsFor(setting, campaign.request, agents);
    const std::string detail =
        !entry->second.empty()
            ? "no node has the two GPUs that " + setting.spec.workload() +
                  " needs; give --ranks-per-node a number, or --nodes"
            : WhyUnmet(setting, candidates) +
                  (candidates.empty()
                       ? "; start trainbench-agent, or pass --wait"
                       : "; see `trainbench agents`, or pass --wait to wait for one");
    add({setting.spec, target, Verdict::Failed(run::Reason::kNoAgent, detail)});
  }
  NumberTraces(campaign, plan.cases);
  return plan;
}

std::vector<size_t> PlanRound(const Campaign& campaign, const Lane& lane) {
  std::vector<size_t> round;
  std::ranges::copy_if(lane.cases, std::back_inserter(round),
                       [&](size_t index) { return !campaign.cases[index].closed; });
  if (lane.rounds % 2 == 1) std::ranges::reverse(round);
  return round;
}

bool HasEnoughRounds(const Campaign& campaign, const Lane& lane) {
  if (!campaign.request.auto_repeat()) return false;
  std::map<std::string, std::vector<analysis::RoundRates>> rates_by_work;
  for (const size_t index : lane.cases) {
    const Case& the_case = campaign.cases[index];
    if (!the_case.closed) rates_by_work[the_case.work_hash].push_back(the_case.rates);
  }
  return std::ranges::all_of(rates_by_work,
                             [](const auto& work) { return analysis::AreEnough(work.second); });
}

Case AfterRun(Case run_case, const std::string& failure, uint32_t repeat) {
  if (failure.empty()) {
    run_case.losses = 0;
    run_case.closed = ++run_case.succeeded >= repeat;
  } else {
    // A run that failed by itself would fail again.
    const bool lost =
        failure == Name(run::Reason::kAgentLost) || failure == Name(run::Reason::kInterrupted);
    run_case.closed = !lost || ++run_case.losses > kMostReplacements;
  }
  return run_case;
}

bool IsComplete(const Campaign& campaign) {
  const auto busy = [](const auto& lane) {
    return lane.second.running || !lane.second.queue.empty();
  };
  return std::ranges::none_of(campaign.lanes, busy) &&
         std::ranges::all_of(campaign.cases, &Case::closed) &&
         std::ranges::none_of(campaign.jobs, &Job::Pending) &&
         std::find(campaign.placed.begin(), campaign.placed.end(), false) == campaign.placed.end();
}

v1::RunSpec CompleteSpec(const Campaign& campaign, const Case& the_case) {
  v1::RunSpec spec = the_case.spec;
  if (spec.has_model()) {
    spec.mutable_model()->set_description(campaign.request.descriptions().at(spec.workload()));
    UseFoundBatch(the_case, *spec.mutable_model());
  } else if (spec.has_script()) {
    UseFoundBatch(the_case, *spec.mutable_script());
    if (the_case.succeeded > 0) spec.mutable_script()->clear_trace();
  }
  return spec;
}

double ExpectedSeconds(const Case& the_case) {
  return the_case.last_duration_s > 0 ? the_case.last_duration_s
                                      : the_case.spec.length().seconds() + kOverheadSeconds;
}

}  // namespace trainbench::scheduler
