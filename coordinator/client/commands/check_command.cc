// `check` runs its campaigns one after another, and analysis/checkup.h judges them.
#include <cmath>
#include <ctime>
#include <iostream>
#include <memory>

#include "common/base/process.h"
#include "common/base/quantities.h"
#include "common/base/ranges.h"
#include "coordinator/client/analysis/checkup.h"
#include "coordinator/client/check/contract_file.h"
#include "coordinator/client/check/records.h"
#include "coordinator/client/check/runner.h"
#include "coordinator/client/check/suite.h"
#include "coordinator/client/commands/check_output.h"
#include "coordinator/client/commands/commands.h"
#include "coordinator/client/commands/progress.h"
#include "coordinator/client/commands/report_command.h"
#include "coordinator/client/terminal/output.h"
#include "coordinator/scheduler/settings.h"
#include "coordinator/store/evidence.h"

namespace trainbench::cli {
namespace {

using namespace analysis;
using check::Runner, slurm::Slurm;

constexpr uint32_t kFirstRuns = 2;
// The cost of scheduling grows with the square of a campaign's tests.
constexpr size_t kMostTestsAtOnce = 512;
// Links may take this share of the time that is left, so that suspects can still be confirmed.
constexpr double kShareForLinks = 0.75;

struct CheckArguments {
  std::string expect, write_expect, output, name = "check", deadline, since, link_rounds = "all";
  std::string seconds, duration;
  std::string suspect = "10%", mads = "3.5", accuse = "15%", beyond = "5%";
  bool dry_run = false, drain = false;
  std::string drain_limit = "10%";
  // Agents wait between the campaigns; confirming runs take up to three times the first.
  slurm::SlurmOptions slurm{.each_node = true, .work_factor = 4, .default_idle_s = 60};
};

std::optional<double> SecondsIfGiven(const std::string& option, const std::string& text) {
  return text.empty() ? std::nullopt : std::optional(ParseSeconds(option, text));
}

// Ending the jobs and storing the verdicts take a moment too.
double EndOfRuns(const std::string& deadline) {
  const double seconds = SecondsIfGiven("--deadline", deadline).value_or(INFINITY);
  return MonotonicSeconds() + seconds - std::min(30.0, seconds / 10);
}

class Check {
 public:
  Check(const Invocation& invocation, const CheckArguments& arguments)
      : invocation_(invocation),
        arguments_(arguments),
        end_at_(EndOfRuns(arguments.deadline)),
        heating_s_(SecondsIfGiven("--duration", arguments.duration).value_or(0)),
        history_{.age_s = SecondsIfGiven("--since", arguments.since)},
        link_rounds_(Lowercase(arguments.link_rounds) == "all"
                         ? SIZE_MAX
                         : ParseCount("--link-rounds", arguments.link_rounds, 0, "all")),
        drain_limit_(ParseAccuracy("--drain-limit", arguments.drain_limit)),
        thresholds_{ParseShare("--suspect", arguments.suspect),
                    ParseAmount("--mads", arguments.mads), ParseShare("--accuse", arguments.accuse),
                    ParseShare("--beyond", arguments.beyond)},
        contract_(arguments.expect.empty() ? Contract() : check::ReadContract(arguments.expect)),
        suite_(contract_, SecondsIfGiven("--seconds", arguments.seconds), heating_s_),
        client_(invocation.place) {}

  int Run() {
    RefuseBadFiles();
    // The jobs end with the runner, before anything slow is written.
    auto runner = std::make_unique<Runner>(
        client_, arguments_.slurm, end_at_,
        [this](const auto& id, const auto& stop) { return Follow(client_, id, stop); });
    if (arguments_.drain && !runner->UsesSlurm())
      throw InputError("--drain acts on Slurm's nodes", "add --slurm PARTITION or --nodelist");
    if (runner->UsesSlurm()) {
      for (const Expectation& wanted : contract_) {
        if (!wanted.partition.empty()) Slurm::RequirePartition(wanted.partition);
      }
    }
    runner->ExpectMoreWork(FurtherWork(runner->AskedFor().size()));
    v1::CampaignRequest first = suite_.ForAll(runner->Named());
    first.set_name(arguments_.name);
    first.set_repeat(kFirstRuns);
    if (arguments_.dry_run) return DryRun(*runner, first);
    runner->RefuseUnknownAgents();
    Verdicts verdicts = Measure(*runner, first);
    runner.reset();
    for (NodeHealthRow& node : verdicts.nodes) node.checked_s = std::time(nullptr);
    // One step's failure must lose neither the others nor the verdicts.
    bool all_done = true;
    for (const auto step : {&Check::Record, &Check::WriteContract, &Check::Drain}) {
      try {
        (this->*step)(verdicts);
      } catch (const Error& error) {
        Say(Concat("trainbench: ", error.what()));
        all_done = false;
      }
    }
    PrintVerdicts(invocation_, verdicts, about_.cut_short());
    return verdicts.AreGood() && all_done ? 0 : 1;
  }

 private:
  // A mistake should show now, and not after hours.
  void RefuseBadFiles() const {
    if (arguments_.output == "-")
      throw InputError("the verdicts go to standard output", "give -o the name of a file");
    for (const std::string& file : {arguments_.output, arguments_.write_expect}) {
      if (!file.empty()) RequireWritableFolderOf(file);
    }
    RefuseAsReport(arguments_.output);
    if (std::filesystem::exists(arguments_.write_expect))
      throw InputError(arguments_.write_expect + " exists", "remove it, or give another name");
  }

  // Returns how many times the first campaign the links and the contract may take.
  double FurtherWork(size_t nodes) const {
    double factor = std::min(link_rounds_, nodes) / 3.0;
    for (const Expectation& wanted : contract_) {
      for (const auto& [device, test] : KeysOf(wanted.rates)) factor += test.find(' ') != test.npos;
      factor += 4 * wanted.workloads.size();
    }
    return factor;
  }

  int DryRun(const Runner& runner, v1::CampaignRequest first) {
    if (invocation_.ForMonitoring())
      throw InputError("--dry-run has no verdicts", "leave --format out");
    first.set_id(RandomHex(12));
    if (runner.SubmitsJobs()) {
      std::cout << Slurm(invocation_.place)
                       .BatchScripts(runner.JobOptions(), scheduler::Completed(first));
    } else {
      invocation_.Print(PlannedTests(first, link_rounds_, contract_));
    }
    return 0;
  }

  Measurements Load(const std::string& campaign) {
    if (campaign.empty()) return {};
    return {Fetch(client_, store::Cases({campaign})), Fetch(client_, store::GoodRuns({campaign})),
            Fetch(client_, store::Figures({{campaign}}))};
  }

  Checkup Open(Runner& runner, const std::string& first) {
    runner.RefuseUnknownAgents();
    nodes_ = runner.Nodes();
    asked_for_ = runner.AskedFor();
    if (nodes_.empty() && asked_for_.empty())
      throw Error("no agent has joined", "start trainbench-agent, or give --slurm");
    if (heating_s_ > 0 &&
        std::ranges::none_of(nodes_, [](auto& it) { return it.agent.gpu_count > 0; }))
      Say("note: --duration heats GPUs, and no node has one");
    ProbeSet::Figures earlier = Fetch(client_, store::Figures(history_));
    std::erase_if(earlier, [&](const store::FigureRow& row) { return *row.campaign_id == first; });
    Checkup checkup(nodes_, contract_, {earlier, Fetch(client_, store::Convictions(history_))},
                    thresholds_);
    std::set<std::string> absent = asked_for_;
    for (const CheckedNode& node : nodes_) absent.erase(node.Name());
    for (const std::string& node : absent) {
      if (drained_.contains(node)) {
        checkup.AddAbsent(node, Health::kDrained, "Slurm's reason: " + drained_[node]);
      } else {
        checkup.AddAbsent(node, Health::kUntested, runner.WhyAbsent(node));
      }
    }
    checkup.AddSuite(Load(first), Fetch(client_, store::LastChecksums(first, history_.age_s)));
    return checkup;
  }

  void Repeat(Runner& runner, Checkup& checkup, const std::string& what, uint32_t runs,
              const std::vector<NodeTest>& tests, double until) {
    for (size_t first = 0; first < tests.size(); first += kMostTestsAtOnce) {
      const std::vector<NodeTest> part(
          tests.begin() + first, tests.begin() + std::min(tests.size(), first + kMostTestsAtOnce));
      std::set<std::string> nodes;
      for (const NodeTest& test : part) {
        for (const std::string& node : Split(test.nodes, '+')) nodes.insert(node);
      }
      v1::CampaignRequest request = suite_.For(part);
      request.set_name(arguments_.name + " of " + what);
      request.set_repeat(runs);
      checkup.Add(part, Load(runner.Measure(request, nodes, until)));
    }
  }

  Verdicts Measure(Runner& runner, const v1::CampaignRequest& first) {
    // A node that is drained during the check is news.
    if (runner.SubmitsJobs()) drained_ = Slurm::DrainedNodes();
    Checkup checkup = Open(runner, runner.MeasureAll(first));
    const std::set<std::string> up = runner.NodesUp();
    Repeat(runner, checkup, "links", kFirstRuns, checkup.Links(up, link_rounds_),
           runner.AfterShare(kShareForLinks));
    Repeat(runner, checkup, "the contract", kFirstRuns, checkup.ContractTests(up), end_at_);
    for (uint32_t done = 0; runner.WhyStopped().empty(); done += NextBatch(done)) {
      const std::vector<NodeTest> undecided = checkup.Undecided();
      if (undecided.empty() || (std::isinf(end_at_) && done >= kMostFurtherRuns)) break;
      Repeat(runner, checkup, "suspects", NextBatch(done), undecided, end_at_);
    }
    about_.set_command(invocation_.CommandLine());
    about_.set_cut_short(runner.WhyStopped());
    about_.mutable_campaigns()->Add(runner.Campaigns().begin(), runner.Campaigns().end());
    for (const std::string& warning : checkup.Warnings()) Say("warning: " + warning);
    Verdicts verdicts = checkup.Conclude(Fetch(client_, store::Inspections(runner.Campaigns())));
    for (const Expectation& wanted : contract_) {
      if (std::ranges::any_of(nodes_, [&](const auto& node) { return wanted.Fits(node); }))
        continue;
      if (IsForOtherNodes(wanted)) {
        Say("warning: " + UnmetEntryText(wanted.Selectors()));
      } else {
        verdicts.unmet_entries.push_back({wanted.Selectors()});
      }
    }
    return verdicts;
  }

  // One contract may cover a whole site, of which the user has chosen a part.
  bool IsForOtherNodes(const Expectation& wanted) {
    if (asked_for_.empty()) return false;
    const auto in_partition = [&](const CheckedNode& node) {
      return *node.agent.partition == wanted.partition;
    };
    if (!wanted.partition.empty() && std::ranges::none_of(nodes_, in_partition)) return true;
    return std::ranges::any_of(
        Fetch(client_, store::Agents(true)),
        [&](const store::AgentRow& agent) { return !agent.site && wanted.Fits({agent}); });
  }

  void Record(const Verdicts& verdicts) {
    const std::string id = check::StoreVerdicts(client_, arguments_.name, about_, verdicts);
    Say("verdicts: campaign " + id);
    if (!arguments_.output.empty())
      WriteReport(client_, CampaignsOf(client_, id), arguments_.output);
  }

  void WriteContract(const Verdicts& verdicts) {
    if (arguments_.write_expect.empty()) return;
    if (!verdicts.AreGood()) {
      throw Error(arguments_.write_expect + " was not written, since not all nodes are healthy",
                  "name healthy ones with --nodelist");
    }
    const std::filesystem::path file = std::filesystem::absolute(arguments_.write_expect);
    WriteFileAtomically(file, check::ContractFor(nodes_, verdicts, thresholds_.accuse));
    Say("wrote " + file.string());
  }

  // Many faults at once have a common cause, which no draining mends.
  void Drain(const Verdicts& verdicts) {
    if (!arguments_.drain || verdicts.NodesIn(NodeState::kBad).empty()) return;
    const std::map<std::string, std::string> drained = Slurm::DrainedNodes();
    const Refs<NodeHealthRow> bad = Where(RefsTo(verdicts.nodes), [&](const NodeHealthRow& it) {
      return it.state == NodeState::kBad && !drained.contains(*it.node);
    });
    const size_t already =
        std::ranges::count_if(asked_for_, [&](auto& it) { return drained.contains(it); });
    if (!bad.empty() && bad.size() + already > drain_limit_ * asked_for_.size() + 1e-9) {
      throw Error(
          Concat("no node was drained, since ", bad.size(), " bad and ", already, " drained of ",
                 Counted(asked_for_.size(), "node"), " are more than ", PercentText(drain_limit_)),
          "look for a common cause, or raise --drain-limit");
    }
    for (const NodeHealthRow* node : bad) {
      Slurm::DrainNode(*node->node, "trainbench: " + *node->reason);
      Say("drained " + *node->node);
    }
  }

  const Invocation& invocation_;
  const CheckArguments& arguments_;
  double end_at_;
  double heating_s_;
  store::CheckScope history_;
  size_t link_rounds_;
  double drain_limit_;
  Thresholds thresholds_;
  Contract contract_;
  check::Suite suite_;
  Client client_;
  std::vector<CheckedNode> nodes_;
  std::set<std::string> asked_for_;
  std::map<std::string, std::string> drained_;
  v1::Check about_;
};

}  // namespace

void DeclareCheck(Options app, Invocation& invocation) {
  const auto arguments = std::make_shared<CheckArguments>();
  Options check = invocation.VerdictCommand(
      app, "check", "Find slow or wrong nodes, GPUs and links",
      [&invocation, arguments] { return Check(invocation, *arguments).Run(); });
  check.Text("--expect", "FILE", arguments->expect, "A contract that the nodes must meet");
  check.Text("--write-expect", "FILE", arguments->write_expect,
             "If all nodes are healthy, write a contract from their results");
  check.Text("-o,--output", "FILE", arguments->output, "Also write the report, as a web page");
  check.Text("--name", "TEXT", arguments->name, "The name of its campaigns (default: check)");
  check.Text("--deadline", "TIME", arguments->deadline,
             "End within this time, with a verdict on what has run");
  check.Text("--duration", "TIME", arguments->duration,
             "Load all GPUs this long in each run, to heat them");
  check.Text("--seconds", "TIME", arguments->seconds,
             "Length of each run (default: 1, or for a contract's workload until it is steady)");
  check.Text("--link-rounds", "N|all", arguments->link_rounds,
             "Test each node's link to this many others (default: all)");
  check.Text("--since", "TIME", arguments->since,
             "Use only this much history, as after a deliberate slowdown (default: all)");
  check.Text("--suspect", "PERCENT", arguments->suspect,
             "A rate this far below its reference runs again (default: 10%)");
  check.Text("--mads", "N", arguments->mads,
             "Among peers, it must also be this many scaled MADs below (default: 3.5)");
  check.Text("--accuse", "PERCENT", arguments->accuse,
             "A rate this much lower in further runs is slow (default: 15%)");
  check.Text("--beyond", "PERCENT", arguments->beyond,
             "Its whole interval must also be this much lower (default: 5%)");
  check.Flag("--drain", arguments->drain, "Drain the bad nodes in Slurm, with their reasons");
  check.Text("--drain-limit", "PERCENT", arguments->drain_limit,
             "Drain none if more than this share of the nodes would be drained (default: 10%)");
  check.Flag("--dry-run", arguments->dry_run,
             "Print the tests, or with --slurm the batch scripts, and submit nothing");
  arguments->slurm.Declare(check);
  check.Examples(
      {"trainbench check", "trainbench check --slurm gpu --duration 5m",
       "trainbench check --slurm gpu --expect contract.yaml --deadline 2h -o acceptance.html"});
}

}  // namespace trainbench::cli
