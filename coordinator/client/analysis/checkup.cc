#include "coordinator/client/analysis/checkup.h"

#include <iomanip>

#include "common/base/ranges.h"
#include "coordinator/store/warnings.h"

namespace trainbench::analysis {
namespace {

using store::AgentRow, store::ReadingRow;
using enum Health;

// The tests are matmul, memory and arithmetic, and on a GPU also transfer.
constexpr size_t kCpuTests = 3, kGpuTests = 4;

std::map<Subject, std::vector<double>> BySubject(const Refs<ReadingRow>& readings) {
  std::map<Subject, std::vector<double>> values;
  for (const ReadingRow* it : readings) {
    const NodeTest test{*it->node, *it->test, it->device};
    values[{test, it->device_uuid, it->threads, it->hardware, it->device_name}].push_back(
        it->value);
  }
  return values;
}

bool Fits(const AgentRow& node, const Expectation& wanted) {
  return Lowercase(*node.hardware).find(Lowercase(wanted.hardware)) != std::string::npos &&
         (wanted.partition.empty() || wanted.partition == *node.partition);
}

// The node is not to blame for these.
bool IsMishap(const CaseRow& row) {
  using enum Reason;
  const std::optional<Reason> reason = FromName<Reason>(*row.reason);
  constexpr EnumSet<Reason> kMishaps = {kAgentLost, kInterrupted, kNoAgent, kJobEnded,
                                        kTimeLimit, kCancelled,   kGpuBusy, kUnsteady};
  return reason && kMishaps.Contains(*reason);
}

}  // namespace

Checkup::Checkup(std::vector<AgentRow> nodes, std::vector<Expectation> expectations,
                 const Thresholds& thresholds)
    : nodes_(std::move(nodes)), expectations_(std::move(expectations)), thresholds_(thresholds) {}

void Checkup::AddUntested(const std::string& node, const std::string& why) {
  diagnoses_.push_back({{node, "all"}, kUntested, why});
}

std::vector<Expectation> Checkup::ExpectationsOf(const std::string& nodes) const {
  std::vector<Expectation> fitting;
  for (const AgentRow* node : Where(RefsTo(nodes_), &AgentRow::node, Text(Split(nodes, '+')[0]))) {
    std::ranges::copy_if(expectations_, std::back_inserter(fitting),
                         [&](const Expectation& wanted) { return Fits(*node, wanted); });
  }
  return fitting;
}

void Checkup::CheckInventory() {
  for (const AgentRow& agent : nodes_) {
    const NodeTest test{*agent.node, "inventory"};
    if (agent.problem) diagnoses_.push_back({test, kFailed, *agent.problem});
    const std::vector<Expectation> fitting = ExpectationsOf(*agent.node);
    if (fitting.empty() && !expectations_.empty()) {
      diagnoses_.push_back({test, kUntested,
                            "no entry of --expect fits " + *agent.hardware +
                                "; it may have lost its GPUs, or need an entry"});
    }
    for (const Expectation& wanted : fitting) {
      if (agent.gpu_count >= wanted.gpus) continue;
      diagnoses_.push_back(
          {test, kFailed,
           Concat("it has ", agent.gpu_count, " of the ", *wanted.gpus, " GPUs expected")});
    }
  }
}

void Checkup::CheckArithmetic(const RunList& runs) {
  const std::optional<double> agreed = AgreedChecksum(Numbers(runs, &RunRow::weights_checksum));
  const auto digits = [](double sum) { return Concat(std::setprecision(9), sum); };
  const auto device = [](const RunRow& run) { return std::tie(run.node, run.device); };
  for (const RunList& own : GroupBy(runs, device)) {
    Diagnosis& diagnosis =
        diagnoses_.emplace_back(Diagnosis{{*own[0]->node, "arithmetic", own[0]->device}});
    const auto odd = std::ranges::find_if(own, [&](const RunRow* run) {
      return !agreed || !SameChecksum(*run->weights_checksum, *agreed);
    });
    if (odd == own.end()) continue;
    diagnosis.verdict = agreed ? kWrong : kUntested;
    diagnosis.detail = Concat("its weights sum to ", digits(*(*odd)->weights_checksum),
                              " after the same steps of SGD, and ",
                              agreed ? "the others' to " + digits(*agreed)
                                     : "no majority agrees on a sum; check with a third node");
  }
}

void Checkup::AddProbes(const std::string& campaign, const Readings& readings) {
  auto by_campaign = IndexBy(RefsTo(readings), &ReadingRow::campaign_id);
  std::map<Subject, std::optional<double>> history;
  for (const auto& [id, earlier] : by_campaign) {
    if (*id == campaign) continue;
    for (const auto& [subject, values] : BySubject(earlier)) {
      history[subject] =
          std::max<std::optional<double>>(history[subject], Level(SummariseLogs(values)).value);
    }
  }
  for (auto& [subject, values] : BySubject(by_campaign[campaign])) {
    const auto& [nodes, test, device] = subject.test;
    // A GPU's own speed does not depend on its node, which may have lost another GPU.
    const bool by_model = run::IsGpu(device) && (test == "matmul" || test == "memory");
    Probe probe{
        Concat(test, '\n', Name(*device), '\n', by_model ? subject.device_name : subject.hardware),
        std::move(values), history[subject]};
    for (const Expectation& wanted : ExpectationsOf(nodes)) {
      const auto rate = wanted.rates.find({*device, test});
      if (rate != wanted.rates.end()) probe.expected = rate->second;
      if (subject.test.IsLink() && wanted.link) probe.expected = wanted.link;
    }
    subjects_.push_back(subject);
    probes_.push_back(std::move(probe));
  }
}

void Checkup::AddSuite(const std::string& campaign, const CaseList& cases, const RunList& runs,
                       const Readings& readings) {
  CheckInventory();
  CheckArithmetic(Where(runs, &RunRow::weights_checksum));
  AddProbes(campaign, readings);
  for (const RunList& own : GroupBy(runs, &RunRow::case_id)) {
    if (const auto cause = FindThrottling(own)) throttling_[*own[0]->node] = Describe(*cause);
  }
  for (const CaseRow* row : Where(Unfinished(cases), &CaseRow::node)) {
    diagnoses_.push_back({{*row->node, *row->workload, row->device},
                          IsMishap(*row) ? kUntested : kFailed,
                          *row->detail});
  }
  // A run that never got its agent names no node, so the tests that ran are counted too.
  std::map<Text, std::set<std::pair<Text, std::optional<Device>>>> tests_done;
  for (const RunRow* run : runs) tests_done[run->node].emplace(run->workload, run->device);
  const std::set<std::string> bad = Bad(), untested = Untested();
  for (const AgentRow& agent : nodes_) {
    const size_t done = tests_done[agent.node].size();
    const size_t tests = kCpuTests + (agent.gpu_count > 0 ? kGpuTests : 0);
    if (done >= tests || bad.contains(*agent.node) || untested.contains(*agent.node)) continue;
    AddUntested(*agent.node, Concat("it ran ", done, " of ", tests, " tests, and its agent is ",
                                    Name(agent.state)));
  }
}

std::vector<NodeTest> Checkup::Links(const std::set<std::string>& available) const {
  const std::set<std::string> bad = Bad();
  const auto takes_part = [&](const AgentRow& agent) {
    return available.contains(*agent.node) && !bad.contains(*agent.node);
  };
  std::vector<NodeTest> links;
  for (const auto& ring : GroupBy(Where(RefsTo(nodes_), takes_part), &AgentRow::hardware)) {
    for (size_t i = 0; i < (ring.size() > 2 ? ring.size() : ring.size() - 1); ++i) {
      Words ends = {*ring[i]->node, *ring[(i + 1) % ring.size()]->node};
      std::ranges::sort(ends);
      links.push_back(
          {Join(ends, "+"), "allreduce", ring[i]->gpu_count > 0 ? Device::kCuda : Device::kCpu});
    }
  }
  return links;
}

void Checkup::AddLinks(const std::string& campaign, const std::vector<NodeTest>& links,
                       const CaseList& cases, const Readings& readings) {
  AddProbes(campaign, readings);
  const CaseList unfinished = Unfinished(cases);
  for (const NodeTest& link : links) {
    if (std::ranges::count(subjects_, link, &Subject::test) > 0) continue;
    const Words ends = Split(link.nodes, '+');
    const CaseList causes = Where(unfinished, [&](const CaseRow& row) {
      return std::ranges::count(ends, *row.node) > 0 && !IsMishap(row);
    });
    diagnoses_.push_back(
        {link, causes.empty() ? kUntested : kFailed,
         causes.empty() ? "the two agents were not there together" : *causes[0]->detail});
  }
}

std::set<NodeTest> Checkup::Suspects() const {
  const std::vector<Screening> screenings = Screen(probes_, thresholds_);
  std::set<NodeTest> tests;
  for (size_t i = 0; i < probes_.size(); ++i) {
    if (screenings[i].IsSuspect()) tests.insert(subjects_[i].test);
    if (screenings[i].healthy) tests.insert(subjects_[*screenings[i].healthy].test);
  }
  return tests;
}

void Checkup::AddUnmeasured() {
  const std::set<std::string> bad = Bad();
  std::set<NodeTest> judged;
  for (const Diagnosis& it : diagnoses_) {
    for (const std::string& node : Split(it.test.nodes, '+'))
      judged.insert({node, it.test.test, it.test.IsLink() ? std::nullopt : it.test.device});
  }
  const auto require = [&](const NodeTest& test, const std::string& why) {
    if (judged.insert(test).second)
      diagnoses_.push_back({test, kUntested, "--expect has a figure for it, but " + why});
  };
  for (const AgentRow& agent : nodes_) {
    for (const Expectation& wanted : ExpectationsOf(*agent.node)) {
      for (const auto& [device, test] : KeysOf(wanted.rates)) {
        require({*agent.node, test, device},
                run::IsGpu(device) && agent.gpu_count == 0 ? "it has no GPU" : "it did not run");
      }
      // A bad node takes no part in the tests of links.
      if (wanted.link && !bad.contains(*agent.node))
        require({*agent.node, "allreduce"}, "no other node of its kind was there with it");
    }
  }
}

void Checkup::Conclude(const std::string& campaign, const Readings& readings) {
  auto further = BySubject(Where(RefsTo(readings), &ReadingRow::campaign_id, Text(campaign)));
  const std::vector<Screening> screenings = Screen(probes_, thresholds_);
  for (size_t i = 0; i < probes_.size(); ++i) {
    const Subject& subject = subjects_[i];
    const auto& [nodes, test, device] = subject.test;
    const Screening& screening = screenings[i];
    const std::vector<double>& again = further[subject];
    Health verdict = screening.IsSuspect() ? kUntested : kOk;
    Words details;
    if (screening.IsSuspect() && again.size() < 2)
      details.emplace_back("it looks slow, and could not be run again");
    if (screening.IsSuspect() && again.size() >= 2) {
      const Trial trial = Confirm(
          probes_[i], screening, again,
          screening.healthy ? further[subjects_[*screening.healthy]] : std::vector<double>(),
          thresholds_);
      verdict = trial.accused ? kSlow : kCleared;
      details.push_back(Concat("in ", again.size(), " more runs it was ", TimesText(trial.ratio),
                               " as fast as ", trial.against));
    }
    const Probe& probe = probes_[i];
    if (!screening.has_peers && !probe.history && !probe.expected)
      details.emplace_back("nothing to compare with yet");
    const double usual = screening.below_expected ? *probe.expected
                         : screening.below_history || (!screening.has_peers && probe.history)
                             ? *screening.history
                             : screening.usual;
    if (throttling_.contains(nodes) && test == "matmul" && run::IsGpu(device))
      details.push_back(throttling_[nodes]);
    diagnoses_.push_back({subject.test, verdict, Join(details, "; "), subject.device_uuid,
                          Level(SummariseLogs(probe.values)).value, usual});
  }
  AddUnmeasured();
  std::ranges::stable_sort(diagnoses_, {}, [](const Diagnosis& diagnosis) {
    return std::pair(diagnosis.test.IsLink(), diagnosis.test.nodes);
  });
}

std::set<std::string> Checkup::Bad() const {
  std::set<std::string> bad;
  std::vector<Words> links;
  std::map<std::string, int> bad_links;
  for (const Diagnosis& it : diagnoses_) {
    if (it.verdict != kSlow && it.verdict != kWrong && it.verdict != kFailed) continue;
    if (!it.test.IsLink()) {
      bad.insert(it.test.nodes);
      continue;
    }
    for (const std::string& end : links.emplace_back(Split(it.test.nodes, '+'))) ++bad_links[end];
  }
  // An end that is bad already, or has another bad link, explains a link. Otherwise both may.
  for (const auto& [end, count] : bad_links) {
    if (count > 1) bad.insert(end);
  }
  for (const Words& ends : links) {
    if (!bad.contains(ends.front()) && !bad.contains(ends.back()))
      bad.insert(ends.begin(), ends.end());
  }
  return bad;
}

std::set<std::string> Checkup::Untested() const {
  const std::set<std::string> bad = Bad();
  std::set<std::string> untested;
  for (const Diagnosis* it : Where(RefsTo(diagnoses_), &Diagnosis::verdict, kUntested)) {
    for (const std::string& node : Split(it->test.nodes, '+')) {
      if (!bad.contains(node)) untested.insert(node);
    }
  }
  return untested;
}

}  // namespace trainbench::analysis
