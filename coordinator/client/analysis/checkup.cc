// The methods of Checkup that choose tests and take their results. checkup_conclusion.cc has the
// others.
#include "coordinator/client/analysis/checkup.h"

#include "common/base/ranges.h"
#include "coordinator/client/analysis/arithmetic.h"
#include "coordinator/store/warnings.h"

namespace trainbench::analysis {
namespace {

using enum Health;

// The tests are matmul, memory and arithmetic, and on a GPU also transfer and memtest.
constexpr size_t kCpuTests = 3, kGpuTests = 5;

// The node is not to blame for these.
bool IsMishap(const CaseRow& row) {
  using enum Reason;
  const std::optional<Reason> reason = FromName<Reason>(*row.reason);
  constexpr EnumSet<Reason> kMishaps = {kAgentLost, kInterrupted, kNoAgent, kJobEnded,
                                        kTimeLimit, kCancelled,   kGpuBusy, kUnsteady};
  return row.state == run::State::kCancelled || (reason && kMishaps.Contains(*reason));
}

// A contract's workload fails so if its settings or files are wrong, which makes no node bad.
bool IsMistakeInContract(const CaseRow& row) {
  using enum Reason;
  const std::optional<Reason> reason = FromName<Reason>(*row.reason);
  constexpr EnumSet<Reason> kMistakes = {
      kBadData,          kBadSpec,      kDeviceUnused, kEndedEarly,  kJobMemory,
      kMissingFramework, kNoSpace,      kNoSteps,      kOutOfMemory, kRefused,
      kScriptError,      kScriptExited, kStorageError, kUnsupported};
  return reason && kMistakes.Contains(*reason);
}

Health VerdictOfUnfinished(const CaseRow& row) {
  return IsMishap(row) ? kUntested : row.reason == Reason::kWrongResult ? kWrong : kFailed;
}

}  // namespace

Checkup::Checkup(const std::vector<CheckedNode>& nodes, Contract contract, ProbeSet probes,
                 const Thresholds& thresholds)
    : contract_(std::move(contract)), probes_(std::move(probes)), thresholds_(thresholds) {
  for (const CheckedNode& node : nodes) nodes_.emplace(node.Name(), node);
}

const CheckedNode& Checkup::FirstOf(const std::string& nodes) const {
  static const CheckedNode kUnknown;
  const auto found = nodes_.find(nodes.substr(0, nodes.find('+')));
  return found == nodes_.end() ? kUnknown : found->second;
}

void Checkup::AddRow(const NodeTest& test, Health verdict, const std::string& detail) {
  rows_.push_back({test.nodes, test.test, test.device, verdict, detail});
}

void Checkup::AddAbsent(const std::string& node, Health verdict, const std::string& why) {
  AddRow({node, kAllTests}, verdict, why);
}

const Checkup::Terms& Checkup::TermsOf(const std::string& name) {
  const auto [known, is_new] = terms_.try_emplace(name);
  Terms& terms = known->second;
  if (!is_new) return terms;
  const CheckedNode& node = FirstOf(name);
  for (const Expectation& wanted : contract_) {
    if (!wanted.Fits(node)) continue;
    for (const auto& [what, floor] : wanted.Floors(node))
      terms.floors[what] = std::max(terms.floors[what], floor);
    if (wanted.spread) terms.spread = std::min(terms.spread.value_or(1), *wanted.spread);
  }
  return terms;
}

std::set<NodeTest> Checkup::AddFigures(const Measurements& measured) {
  const size_t known = probes_.Probes().size();
  std::set<NodeTest> tests = probes_.Add(measured.figures);
  for (size_t i = known; i < probes_.Probes().size(); ++i) {
    const NodeTest& test = probes_.Subjects()[i].test;
    Probe& probe = probes_.Probes()[i];
    for (const std::string& name : Split(test.nodes, '+')) {
      const auto& [floors, spread] = TermsOf(name);
      const auto floor = floors.find({test.IsLink() ? std::nullopt : test.device, test.test});
      if (floor != floors.end()) probe.floor = std::max(probe.floor.value_or(0), floor->second);
      if (name == test.nodes && !test.test.starts_with(kScalingOf)) probe.spread = spread;
    }
  }
  for (const RunList& own : GroupBy(RefsTo(measured.runs), &RunRow::case_id)) {
    if (const auto cause = FindThrottling(own)) throttling_[*cause->node] = Describe(*cause);
    if (const auto load = FindOtherLoad(own))
      other_load_[*own[0]->node] = std::max(other_load_[*own[0]->node], *load);
  }
  return tests;
}

void Checkup::AddSuite(const Measurements& suite, const std::vector<store::ChecksumRow>& earlier) {
  const RunList runs = RefsTo(suite.runs);
  for (const auto& [name, node] : nodes_)
    std::ranges::move(Inventory(node, contract_), std::back_inserter(rows_));
  std::ranges::move(JudgeArithmetic(Where(runs, &RunRow::weights_checksum), earlier),
                    std::back_inserter(rows_));
  AddFigures(suite);
  const auto test_of = [](const auto& row) {
    return NodeTest{*row.node, *row.workload == "fnn" ? kArithmeticTest : *row.workload,
                    row.device};
  };
  // A run that never got its agent names no node, so the tests that ran are counted too.
  std::map<std::string, std::set<NodeTest>> ran;
  for (const RunRow* run : runs) ran[*run->node].insert(test_of(*run));
  std::set<NodeTest> unfinished;
  for (const CaseRow* row : Where(Unfinished(RefsTo(suite.cases)), &CaseRow::node)) {
    const NodeTest test = test_of(*row);
    // What it ran before the mishap is judged as it is.
    if (IsMishap(*row) && ran[test.nodes].contains(test)) continue;
    unfinished.insert(test);
    AddRow(test, VerdictOfUnfinished(*row), row->detail ? *row->detail : "it was cancelled");
  }
  for (const auto& [node, tests] : ran) {
    for (const NodeTest& test : tests) {
      if (test.test == Name(Work::kMemtest) && !unfinished.contains(test)) AddRow(test, kOk);
    }
  }
  std::set<Text> named;
  for (const HealthRow& row : rows_) {
    if (!IsPass(row.verdict)) named.insert(row.node);
  }
  for (const auto& [name, node] : nodes_) {
    const size_t tests = kCpuTests + (node.agent.gpu_count > 0 ? kGpuTests : 0);
    if (ran[name].size() >= tests || named.contains(name)) continue;
    AddAbsent(name, kUntested,
              Concat("it ran ", ran[name].size(), " of ", tests, " tests, and its agent is ",
                     Name(node.agent.state)));
  }
}

std::vector<NodeTest> Checkup::Links(const std::set<std::string>& available, size_t most_rounds) {
  // A node that cannot run would fail its partners' tests too.
  std::set<Text> broken;
  for (const HealthRow& row : rows_) {
    if (IsFault(row.verdict) && !row.clause) broken.insert(row.node);
  }
  std::map<Text, Words> kinds;
  for (const auto& [name, node] : nodes_) {
    if (!broken.contains(name)) kinds[node.agent.hardware].push_back(name);
  }
  std::vector<std::vector<NodeTest>> rounds;
  for (const auto& [kind, all] : kinds) {
    if (all.size() > 1 && most_rounds > 0) should_link_.insert(all.begin(), all.end());
    const Words names = Filtered(all, [&](const auto& name) { return available.contains(name); });
    const std::vector<Pairs> own = PairRounds(names.size(), most_rounds);
    rounds.resize(std::max(rounds.size(), own.size()));
    for (size_t round = 0; round < own.size(); ++round) {
      for (const auto& [a, b] : own[round]) {
        rounds[round].push_back({names[std::min(a, b)] + '+' + names[std::max(a, b)], kLinkTest,
                                 FirstOf(names[a]).MainDevice()});
      }
    }
  }
  std::vector<NodeTest> links;
  for (auto& round : rounds) std::ranges::move(round, std::back_inserter(links));
  return links;
}

std::vector<NodeTest> Checkup::ContractTests(const std::set<std::string>& available) const {
  std::set<NodeTest> tests;
  for (const Expectation& wanted : contract_) {
    std::map<Text, Words> kinds;
    for (const auto& [name, node] : nodes_) {
      if (wanted.Fits(node)) kinds[node.agent.hardware].push_back(name);
    }
    for (const auto& [kind, names] : kinds) {
      const Device main = FirstOf(names[0]).MainDevice();
      const auto add = [&](const Words& groups, const std::string& test, Device device) {
        if (run::IsGpu(device) && device != main) return;
        for (const std::string& nodes : groups) tests.insert({nodes, test, device});
      };
      // The suite has the others, whose names have no precision.
      for (const auto& [device, test] : KeysOf(wanted.rates)) {
        if (test.find(' ') != std::string::npos) add(names, test, device);
      }
      const Words up = Filtered(names, [&](const auto& name) { return available.contains(name); });
      for (const WorkloadClause& clause : wanted.workloads) {
        const Words groups = clause.nodes == 1 ? names : GroupsOf(up, clause.nodes);
        const Device device = clause.device.value_or(main);
        add(groups, clause.test, device);
        if (clause.efficiency) add(groups, Concat(kScalingOf, clause.test), device);
      }
    }
  }
  return {tests.begin(), tests.end()};
}

std::vector<NodeTest> Checkup::Undecided() {
  std::vector<Ruling> rulings = Judge(probes_.Probes(), thresholds_);
  for (size_t i = 0; i < rulings.size(); ++i) {
    if (given_up_.contains(probes_.Subjects()[i].test)) rulings[i] = {};
  }
  std::set<NodeTest> tests;
  for (const size_t i : analysis::Undecided(rulings)) {
    if (!given_up_.contains(probes_.Subjects()[i].test)) tests.insert(probes_.Subjects()[i].test);
  }
  return {tests.begin(), tests.end()};
}

void Checkup::Add(const std::vector<NodeTest>& tests, const Measurements& measured) {
  std::set<NodeTest> known;
  for (const Subject& subject : probes_.Subjects()) known.insert(subject.test);
  const std::set<NodeTest> done = AddFigures(measured);
  auto unfinished = IndexBy(Unfinished(RefsTo(measured.cases)), &CaseRow::probe);
  for (const NodeTest& test : tests) {
    const CaseList causes = Where(unfinished[TagOf(test)], [&](const CaseRow& row) {
      return row.device.value_or(*test.device) == test.device;
    });
    const bool has_failed =
        !causes.empty() && !IsMishap(*causes[0]) &&
        (test.IsLink() || known.contains(test) || !IsMistakeInContract(*causes[0]));
    if (has_failed) AddRow(test, VerdictOfUnfinished(*causes[0]), *causes[0]->detail);
    if (done.contains(test) && !has_failed) continue;
    given_up_.insert(test);
    if (has_failed || known.contains(test)) continue;
    AddRow(test, kUntested,
           !causes.empty() && causes[0]->detail ? *causes[0]->detail
           : test.test.starts_with(kScalingOf)  ? "it needs runs of one rank, and of several"
           : test.test.ends_with(kInTokens)     ? "no run counted any tokens"
                                                : "the check ended before it ran");
  }
}

}  // namespace trainbench::analysis
