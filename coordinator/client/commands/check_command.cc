// `check` runs its campaigns one after another, and analysis/checkup.h judges them.
#include <algorithm>
#include <memory>

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/quantities.h"
#include "common/base/text.h"
#include "coordinator/client/analysis/tables.h"
#include "coordinator/client/commands/commands.h"
#include "coordinator/client/commands/expectations.h"
#include "coordinator/client/commands/progress.h"
#include "coordinator/client/request/run_options.h"
#include "coordinator/client/slurm/slurm.h"
#include "coordinator/client/terminal/output.h"
#include "coordinator/scheduler/settings.h"
#include "coordinator/store/evidence.h"

namespace trainbench::cli {
namespace {

using namespace analysis;
using slurm::Slurm, slurm::SlurmOptions;
using store::AgentRow, store::AgentState;

constexpr uint32_t kFirstRuns = 2;
constexpr uint32_t kFurtherRuns = 5;

struct CheckArguments {
  std::string expect;
  std::string seconds = "1";
  std::string duration;
  std::string suspect = "10%";
  std::string mads = "3.5";
  std::string accuse = "15%";
  std::string beyond = "5%";
  // Agents wait between the campaigns; the later ones take up to three times the first.
  SlurmOptions slurm{.each_node = true, .work_factor = 4, .default_idle_s = 60};
};

NamedCells CellsOf(const Diagnosis& it) {
  return {{"node", it.test.nodes},
          {"test", it.test.test},
          {"device", it.test.device},
          {"device_uuid", it.device_uuid},
          {"value", Shown(it.rate, Giga)},
          {"usual", Shown(it.usual_rate, Giga)},
          {"unit", it.rate ? Cell(it.test.test == "matmul" ? "GFLOP/s" : "GB/s") : Cell()},
          {"verdict", it.verdict},
          {"detail", TextOrNull(it.detail)}};
}

class Check {
 public:
  Check(const Invocation& invocation, const CheckArguments& arguments)
      : invocation_(invocation),
        slurm_(arguments.slurm),
        seconds_(ParseSeconds("--seconds", arguments.seconds)),
        heating_s_(arguments.duration.empty() ? 0 : ParseSeconds("--duration", arguments.duration)),
        thresholds_{ParseShare("--suspect", arguments.suspect),
                    ParseAmount("--mads", arguments.mads), ParseShare("--accuse", arguments.accuse),
                    ParseShare("--beyond", arguments.beyond)},
        expectations_(arguments.expect.empty() ? std::vector<Expectation>()
                                               : ReadExpectations(arguments.expect)),
        client_(invocation.place) {
    const bool only_names = slurm_.Given() && slurm_.partitions.empty();
    if (only_names || !slurm_.Given()) allocation_ = Slurm(client_).SurroundingAllocation();
    if (allocation_) {
      // Jobs of their own would wait for the very nodes that the user holds.
      const Words held = Slurm::ExpandHostList(allocation_->node_list);
      named_ = only_names ? Slurm::ExpandHostList(slurm_.nodelist) : held;
      const auto is_held = [&](const auto& node) { return std::ranges::count(held, node) > 0; };
      if (std::ranges::all_of(named_, is_held)) return;
      allocation_.reset();
      named_.clear();
    }
    // Without Slurm, the names are those of agents that are running.
    const bool by_name = only_names && !Slurm::IsSetUp();
    if (by_name) named_ = Split(slurm_.nodelist, ',');
    on_slurm_ = slurm_.Given() && !by_name;
  }

  int Run() {
    const std::string suite = Measure("check", kFirstRuns, Suite(), {});
    Checkup checkup = Open(suite);
    checkup.AddSuite(suite, RefsTo(Fetch(client_, store::Cases({suite}))),
                     RefsTo(Fetch(client_, store::GoodRuns({suite}))),
                     Fetch(client_, store::Readings()));
    if (const std::vector<NodeTest> links = checkup.Links(NodesUp());
        !links.empty() && !interrupted_) {
      const std::string id = Repeat("check of links", kFirstRuns, {links.begin(), links.end()});
      checkup.AddLinks(id, links, RefsTo(Fetch(client_, store::Cases({id}))),
                       Fetch(client_, store::Readings()));
    }
    const std::set<NodeTest> suspects = checkup.Suspects();
    const std::string trial =
        suspects.empty() || interrupted_ ? "" : Repeat("check of suspects", kFurtherRuns, suspects);
    checkup.Conclude(trial, Fetch(client_, store::Readings()));
    for (const std::string& id : campaigns_) Slurm(client_).Release(id);
    return Print(checkup);
  }

 private:
  v1::Sweep SweepFor(const std::string& test, std::optional<Device> device, const Words& on) const {
    Choices choices{
        {"workload", {test}}, {"ranks-per-node", {"all"}}, {"seconds", {TextOf(seconds_)}}};
    if (device) choices["device"] = {Name(*device)};
    if (test == "matmul" && run::IsGpu(device) && heating_s_ > 0)
      choices["seconds"] = {TextOf(heating_s_)};
    if (test == "fnn")
      choices = Override(choices, {{"steps", {"32"}},
                                   {"precision", {Name(run::Precision::kIeee)}},
                                   {"global-batch", {"128"}}});
    if (test == "allreduce") {
      choices = Override(choices, {{"nodes", {"2"}},
                                   {"ranks-per-node", {"1"}},
                                   {"set", {"min_bytes=16M", "max_bytes=16M"}}});
    }
    v1::Sweep sweep = SweepOf(choices);
    sweep.mutable_on()->Add(on.begin(), on.end());
    return sweep;
  }

  std::vector<v1::Sweep> Suite() const {
    Words on = {"each"};
    if (!named_.empty()) on.push_back("node=" + Join(named_, "+"));
    std::vector<v1::Sweep> sweeps;
    if (heating_s_ > 0) sweeps.push_back(SweepFor("matmul", Device::kCuda, on));
    sweeps.push_back(
        SweepFor("matmul", heating_s_ > 0 ? std::optional(Device::kCpu) : std::nullopt, on));
    for (const char* test : {"memory", "transfer", "fnn"}) sweeps.push_back(SweepFor(test, {}, on));
    return sweeps;
  }

  std::string Repeat(const std::string& name, uint32_t runs, const std::set<NodeTest>& tests) {
    std::vector<v1::Sweep> sweeps;
    std::set<std::string> nodes;
    for (const NodeTest& test : tests) {
      sweeps.push_back(SweepFor(test.test, test.device, {"node=" + test.nodes}));
      for (const std::string& node : Split(test.nodes, '+')) nodes.insert(node);
    }
    return Measure(name, runs, sweeps, nodes);
  }

  // Under Slurm, `nodes` keep their jobs while their agents are up, and otherwise get new ones.
  std::string Measure(const std::string& name, uint32_t runs, const std::vector<v1::Sweep>& sweeps,
                      const std::set<std::string>& nodes) {
    v1::CampaignRequest request;
    request.set_id(RandomHex(12));
    request.set_name(name);
    request.set_repeat(runs);
    request.mutable_sweeps()->Add(sweeps.begin(), sweeps.end());
    request = scheduler::Completed(request);
    Words gone;
    if (on_slurm_ && !nodes.empty()) {
      const std::set<std::string> up = NodesUp();
      for (const std::string& node : nodes) {
        if (up.contains(node)) {
          *request.add_jobs() = jobs_.at(node);
        } else {
          gone.push_back(node);
        }
      }
    }
    if (allocation_job_ && !NodesUp().empty()) {
      *request.add_jobs() = *allocation_job_;
      request.mutable_jobs(0)->set_nodes(NodesUp().size());
      client_.Submit(request);
    } else if (!on_slurm_) {
      Slurm(client_).SubmitWithoutJobs(slurm_, allocation_, request);
      if (allocation_ && !request.jobs().empty()) allocation_job_ = request.jobs(0);
    } else if (nodes.empty() || !gone.empty()) {
      SlurmOptions options = slurm_;
      if (!gone.empty()) options.nodelist = Slurm::HostList(gone);
      for (const auto& [node, job] : Slurm(client_).SubmitWithJobs(options, request))
        jobs_[node] = job;
    } else {
      client_.Submit(request);
    }
    campaigns_.push_back(request.id());
    Say(name + ": campaign " + request.id());
    // What is known by then is still worth a verdict.
    interrupted_ = !Follow(client_, request.id());
    if (interrupted_) client_.Cancel(request.id());
    return request.id();
  }

  bool IsChosen(const AgentRow& agent) const {
    const std::string& node = *agent.node;
    const auto is_of = [&](const std::string& job_id) {
      return job_id == *agent.job_id && Slurm::IsReachable(*agent.cluster);
    };
    if (on_slurm_) return jobs_.contains(node) && is_of(jobs_.at(node).id());
    if (allocation_ && !is_of(allocation_->job.id())) return false;
    return !agent.site && (named_.empty() || std::ranges::count(named_, node) > 0);
  }

  std::set<std::string> NodesUp() {
    std::set<std::string> up;
    for (const AgentRow& agent : Fetch(client_, store::Agents(false))) {
      if (agent.state == AgentState::kUp && IsChosen(agent)) up.insert(*agent.node);
    }
    return up;
  }

  // It covers the nodes that were asked for, or else all whose agent took part or has not left.
  Checkup Open(const std::string& suite) {
    const std::vector<AgentRow> agents = Fetch(client_, store::Agents(true));
    const Words named = store::FirstColumn(client_.Query(store::NamedAgents(suite)));
    const std::set<std::string> took_part(named.begin(), named.end());
    const auto is_chosen = [&](const AgentRow& agent) { return IsChosen(agent); };
    std::set<std::string> known;
    std::vector<AgentRow> nodes;
    for (const Refs<AgentRow>& own : GroupBy(Where(RefsTo(agents), is_chosen), &AgentRow::node)) {
      const AgentRow& latest = *std::ranges::max(own, {}, &AgentRow::joined_at);
      if (latest.state == AgentState::kLeft && !took_part.contains(*latest.agent)) continue;
      known.insert(*latest.node);
      nodes.push_back(latest);
    }
    if (heating_s_ > 0 && std::ranges::none_of(nodes, &AgentRow::gpu_count))
      Say("note: --duration heats GPUs, and no node has one");
    Checkup checkup(nodes, expectations_, thresholds_);
    for (const std::string& node : AskedFor()) {
      if (known.contains(node)) continue;
      checkup.AddUntested(
          node, jobs_.contains(node)
                    ? "Slurm job " + jobs_.at(node).id() +
                          " brought no agent; it was still pending, or its log in the home says why"
                : on_slurm_   ? "Slurm could not give it a job"
                : allocation_ ? "no agent started on it; the job's log in the home says why"
                              : "no agent has this name; see `trainbench agents`");
    }
    if (known.empty() && checkup.Untested().empty())
      throw Error("no agent has joined", "start trainbench-agent, or give --slurm");
    if (on_slurm_ && NodesUp().size() < known.size())
      Say("note: links are tested only between nodes that are allocated together; --idle holds "
          "early ones longer");
    return checkup;
  }

  std::set<std::string> AskedFor() const {
    if (!on_slurm_) return {named_.begin(), named_.end()};
    std::set<std::string> nodes = Slurm(invocation_.place).SelectedNodes(slurm_);
    for (const auto& [node, job] : jobs_) nodes.insert(node);
    return nodes;
  }

  int Print(const Checkup& checkup) const {
    constexpr size_t kMostRows = 60;
    std::vector<Diagnosis> shown = checkup.Diagnoses();
    size_t hidden = 0;
    if (!invocation_.ForMachines() && shown.size() > kMostRows)
      hidden = std::erase_if(shown, [](const Diagnosis& it) { return it.verdict == Health::kOk; });
    if (invocation_.ForMachines() || !shown.empty()) invocation_.Print(TableOf(shown, CellsOf));
    std::ostream& out = invocation_.BelowTable();
    if (hidden > 0) out << hidden << " tests are ok and not shown; --format csv has all.\n";
    const std::set<std::string> bad = checkup.Bad(), untested = checkup.Untested();
    const auto list = [&](const char* label, const Words& nodes) {
      if (!nodes.empty()) out << label << EscapeForTerminal(Slurm::HostList(nodes)) << '\n';
    };
    Words both(bad.begin(), bad.end());
    list("bad: ", both);
    list("untested: ", {untested.begin(), untested.end()});
    both.insert(both.end(), untested.begin(), untested.end());
    list("--exclude=", both);
    if (both.empty())
      out << (interrupted_ ? "The check was cut short.\n" : "All nodes are healthy.\n");
    return both.empty() && !interrupted_ ? 0 : 1;
  }

  const Invocation& invocation_;
  SlurmOptions slurm_;
  double seconds_;
  double heating_s_;
  Thresholds thresholds_;
  std::vector<Expectation> expectations_;
  Client client_;
  bool on_slurm_ = false;
  bool interrupted_ = false;
  Words named_;
  // These are the user's own job and, once agents run in it, its entry in a request.
  std::optional<slurm::Allocation> allocation_;
  std::optional<v1::SlurmJob> allocation_job_;
  Words campaigns_;
  std::map<std::string, v1::SlurmJob> jobs_;  // It has the latest job of each node.
};

}  // namespace

void DeclareCheck(Options app, Invocation& invocation) {
  const auto arguments = std::make_shared<CheckArguments>();
  Options check = invocation.TableCommand(
      app, "check", "Find slow or wrong nodes, GPUs and links",
      [&invocation, arguments] { return Check(invocation, *arguments).Run(); });
  check.Text("--expect", "FILE", arguments->expect, "GPU counts and rates that nodes should reach");
  check.Text("--duration", "TIME", arguments->duration,
             "Load all GPUs this long in each run, to heat them");
  check.Text("--seconds", "TIME", arguments->seconds, "Length of each test (default: 1)");
  check.Text("--suspect", "PERCENT", arguments->suspect,
             "So far below its kind is a suspect (default: 10%)");
  check.Text("--mads", "N", arguments->mads, "And so many scaled MADs (default: 3.5)");
  check.Text("--accuse", "PERCENT", arguments->accuse,
             "So much slower in five more runs is bad (default: 15%)");
  check.Text("--beyond", "PERCENT", arguments->beyond,
             "With the whole interval beyond this (default: 5%)");
  arguments->slurm.Declare(check);
  check.Examples({"trainbench check", "trainbench check --slurm gpu --duration 5m",
                  "trainbench check --nodelist 'gpu[01-16]' --expect expected.yaml"});
}

}  // namespace trainbench::cli
