#include "coordinator/client/check/runner.h"

#include "common/base/process.h"
#include "common/base/ranges.h"
#include "common/protocol/json.h"
#include "common/protocol/secrets.h"
#include "coordinator/client/connection/interruption.h"
#include "coordinator/client/terminal/output.h"
#include "coordinator/scheduler/settings.h"

namespace trainbench::check {
namespace {

using namespace analysis;
using cli::Say, slurm::Slurm, store::AgentRow, store::AgentState;

// Busy nodes are waited for during this share of the time, which leaves the rest to the others.
constexpr double kShareForQueue = 2.0 / 3;

}  // namespace

Runner::Runner(cli::Client& client, slurm::SlurmOptions options, double end_at, Follower follow)
    : client_(client), options_(std::move(options)), end_at_(end_at), follow_(std::move(follow)) {
  const bool only_names = options_.Given() && options_.partitions.empty();
  if (options_.partitions.empty())
    allocation_ = Slurm(client_).AllocationHolding(options_.nodelist);
  if (allocation_) {
    named_ = Slurm::ExpandHostList(only_names ? options_.nodelist : allocation_->node_list);
  } else {
    // Without Slurm, the names are those of agents that are running.
    const bool by_name = only_names && !Slurm::IsSetUp();
    if (by_name) named_ = Slurm::AgentNames(options_.nodelist);
    on_slurm_ = options_.Given() && !by_name;
  }
  asked_for_ = on_slurm_ ? Slurm(client_).SelectedNodes(options_)
                         : std::set<std::string>(named_.begin(), named_.end());
}

Runner::~Runner() {
  try {
    if (!open_campaign_.empty()) client_.Cancel(open_campaign_);
  } catch (const std::exception& error) {
    Say(Concat("warning: campaign ", open_campaign_, " is still open: ", error.what()));
  }
  for (const std::string& id : with_new_jobs_) Slurm(client_).Release(id);
}

void Runner::RefuseUnknownAgents() {
  if (UsesSlurm() || named_.empty() || !client_.HasResults()) return;
  const std::vector<AgentRow> agents = Fetch(client_, store::Agents(true));
  // The command's own agent joins only with the first campaign.
  if (campaigns_.empty() && !client_.HasService()) return;
  std::set<std::string> known;
  for (const AgentRow& agent : agents) {
    if (!agent.site) known.insert(*agent.node);
  }
  for (const std::string& name : named_) {
    if (!known.contains(name))
      throw UnknownNameError("agent", name, Words(known.begin(), known.end()));
  }
}

double Runner::AfterShare(double share) const {
  const double now = MonotonicSeconds();
  return now + share * (end_at_ - now);
}

std::string Runner::WhyStopped() const {
  return cli::Interrupted()              ? "it was interrupted"
         : MonotonicSeconds() >= end_at_ ? "its deadline passed"
                                         : "";
}

// Under Slurm, `nodes` keep their jobs while their agents are up, and otherwise get new ones.
void Runner::Submit(v1::CampaignRequest& request, const std::set<std::string>& nodes) {
  request.set_id(RandomHex(12));
  ConcealSecrets(request);
  request = scheduler::Completed(request);
  const std::set<std::string> up = campaigns_.empty() ? std::set<std::string>() : NodesUp();
  Words gone;
  for (const std::string& node : on_slurm_ ? nodes : std::set<std::string>()) {
    if (up.contains(node)) {
      *request.add_jobs() = jobs_.at(node);
    } else {
      gone.push_back(node);
    }
  }
  if (allocation_job_ && !up.empty()) {
    *request.add_jobs() = *allocation_job_;
    request.mutable_jobs(0)->set_nodes(up.size());
    return client_.Submit(request);
  }
  if (on_slurm_ && !nodes.empty() && gone.empty()) return client_.Submit(request);
  if (on_slurm_) {
    slurm::SlurmOptions options = options_;
    if (!gone.empty()) options.nodelist = Slurm::HostList(gone);
    for (const auto& [node, job] : Slurm(client_).SubmitWithJobs(options, request)) {
      jobs_[node] = job;
      asked_for_.insert(node);
    }
  } else {
    Slurm(client_).SubmitWithoutJobs(options_, allocation_, request);
    if (allocation_ && !request.jobs().empty()) allocation_job_ = request.jobs(0);
  }
  with_new_jobs_.push_back(request.id());
}

void Runner::Follow(const v1::CampaignRequest& request,
                    const std::function<bool(const v1::WatchResponse&)>& stop) {
  campaigns_.push_back(open_campaign_ = request.id());
  Say(request.name() + ": campaign " + request.id());
  // What is known by then is still worth a verdict.
  if (!follow_(request.id(), stop)) client_.Cancel(request.id());
  open_campaign_.clear();
}

std::string Runner::MeasureAll(v1::CampaignRequest request) {
  const double waits_until = AfterShare(kShareForQueue);
  Submit(request, {});
  Follow(request, [&](const v1::WatchResponse& progress) {
    const bool only_waits = progress.ended_runs() > 0 && progress.runs().empty();
    return MonotonicSeconds() >= (only_waits ? waits_until : end_at_);
  });
  return request.id();
}

std::string Runner::Measure(v1::CampaignRequest request, const std::set<std::string>& nodes,
                            double until) {
  if (cli::Interrupted() || MonotonicSeconds() >= until) return "";
  try {
    Submit(request, nodes);
  } catch (const Error& error) {
    if (!cli::Interrupted())
      Say("warning: " + request.name() + " could not start: " + error.what());
    return "";
  }
  Follow(request, [&](const v1::WatchResponse&) { return MonotonicSeconds() >= until; });
  return request.id();
}

bool Runner::IsChosen(const AgentRow& agent) const {
  const std::string& node = *agent.node;
  const auto is_of = [&](const std::string& job_id) {
    return job_id == *agent.job_id && Slurm::IsReachable(*agent.cluster);
  };
  if (agent.site) return false;
  if (on_slurm_) return jobs_.contains(node) && is_of(jobs_.at(node).id());
  if (allocation_ && !is_of(allocation_->job.id())) return false;
  return named_.empty() || asked_for_.contains(node);
}

std::set<std::string> Runner::NodesUp() {
  std::set<std::string> up;
  for (const AgentRow& agent : Fetch(client_, store::Agents(false))) {
    if (agent.state == AgentState::kUp && IsChosen(agent)) up.insert(*agent.node);
  }
  return up;
}

std::vector<CheckedNode> Runner::Nodes() {
  const std::vector<AgentRow> agents = Fetch(client_, store::Agents(true));
  const Words named = store::FirstColumn(client_.Query(store::NamedAgents(campaigns_.at(0))));
  const std::set<std::string> took_part(named.begin(), named.end());
  const auto is_chosen = [&](const AgentRow& agent) { return IsChosen(agent); };
  std::map<std::string, CheckedNode> by_agent;
  for (const Refs<AgentRow>& own : GroupBy(Where(RefsTo(agents), is_chosen), &AgentRow::node)) {
    const AgentRow& latest = *std::ranges::max(own, {}, &AgentRow::joined_at);
    if (latest.state != AgentState::kLeft || took_part.contains(*latest.agent))
      by_agent[*latest.agent].agent = latest;
  }
  for (const store::AgentHelloRow& row : Fetch(client_, store::LatestHellos(KeysOf(by_agent)))) {
    if (!JsonToMessage(*row.hello, by_agent[*row.agent].hello))
      throw Error("the stored agent " + *row.agent + " is damaged", "restore it from an export");
  }
  return Mapped(by_agent, [](const auto& entry) { return entry.second; });
}

std::string Runner::WhyAbsent(const std::string& node) const {
  if (jobs_.contains(node)) {
    return "Slurm job " + jobs_.at(node).id() +
           " brought no agent; it was still pending, or its log in the home says why";
  }
  return on_slurm_     ? "Slurm could not give it a job, as when it is down or reserved; name a "
                         "reservation with --sbatch=--reservation=NAME"
         : allocation_ ? "no agent started on it; the job's log in the home says why"
                       : "its agent has left; see `trainbench agents`";
}

}  // namespace trainbench::check
