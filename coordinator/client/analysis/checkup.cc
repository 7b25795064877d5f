#include "coordinator/client/analysis/checkup.h"

#include <fmt/format.h>

#include <algorithm>

#include "common/base/text.h"
#include "coordinator/client/analysis/warnings.h"
#include "coordinator/client/analysis/wording.h"

namespace trainbench::analysis {
namespace {

// matmul, memory and arithmetic; on a GPU also transfer.
constexpr size_t kCpuTests = 3, kGpuTests = 4;

std::map<Subject, std::vector<double>> BySubject(const Records& readings) {
  std::map<Subject, std::vector<double>> values;
  for (const Record& of : readings) {
    const Subject subject{{of.Text("node"), of.Text("test"), of.Text("device")},
                          of["device_uuid"],
                          of["threads"],
                          of.Text("hardware"),
                          of.Text("device_name")};
    values[subject].push_back(of.Number("value"));
  }
  return values;
}

bool Fits(const Record& node, const Expectation& wanted) {
  return Lowercase(node.Text("hardware")).find(Lowercase(wanted.hardware)) != std::string::npos &&
         (wanted.partition.empty() || wanted.partition == node.Text("partition"));
}

// The node is not to blame for these.
bool IsMishap(const Record& of_case) {
  return std::ranges::count(Words{"agent_lost", "interrupted", "no_agent", "job_ended",
                                  "time_limit", "cancelled", "gpu_busy"},
                            of_case.Text("reason")) > 0;
}

}  // namespace

Checkup::Checkup(Table nodes, std::vector<Expectation> expectations, const Thresholds& thresholds)
    : nodes_(std::move(nodes)),
      expectations_(std::move(expectations)),
      thresholds_(thresholds),
      findings_{{"node", "test", "device", "device_uuid", "value", "usual", "unit", "verdict",
                 "detail"}} {}

void Checkup::Add(const std::string& node, const std::string& test, const Cell& device,
                  const std::string& verdict, const std::string& detail) {
  findings_.rows.push_back({node, test, device, {}, {}, {}, {}, verdict, TextOrNull(detail)});
}

void Checkup::AddUntested(const std::string& node, const std::string& why) {
  Add(node, "all", {}, "untested", why);
}

std::vector<Expectation> Checkup::ExpectationsOf(const std::string& node) const {
  std::vector<Expectation> fitting;
  for (const Record& of : Where(RecordsOf(nodes_), "node", Split(node, '+').front())) {
    std::ranges::copy_if(expectations_, std::back_inserter(fitting),
                         [&](const Expectation& wanted) { return Fits(of, wanted); });
  }
  return fitting;
}

void Checkup::CheckInventory() {
  for (const Record& of : RecordsOf(nodes_)) {
    const std::string node = of.Text("node");
    if (of["problem"] != Cell()) Add(node, "inventory", {}, "failed", of.Text("problem"));
    const std::vector<Expectation> fitting = ExpectationsOf(node);
    if (fitting.empty() && !expectations_.empty()) {
      Add(node, "inventory", {}, "untested",
          "no entry of --expect fits " + of.Text("hardware") +
              "; it may have lost its GPUs, or need an entry");
    }
    for (const Expectation& wanted : fitting) {
      if (!wanted.gpus || of.Number("gpu_count") >= *wanted.gpus) continue;
      Add(node, "inventory", {}, "failed",
          fmt::format("it has {} of the {} GPUs expected", of.Text("gpu_count"), *wanted.gpus));
    }
  }
}

void Checkup::CheckArithmetic(const Records& runs) {
  const std::optional<double> agreed = AgreedChecksum(Numbers(runs, "weights_checksum"));
  for (const Records& of_device : GroupBy(runs, {"node", "device"})) {
    const auto odd = std::ranges::find_if(of_device, [&](const Record& run) {
      return !agreed || !SameChecksum(run.Number("weights_checksum"), *agreed);
    });
    const Record& run = odd == of_device.end() ? of_device.front() : *odd;
    const std::string got = fmt::format("its weights sum to {:.9g} after the same steps of SGD",
                                        run.Number("weights_checksum"));
    const auto [verdict, detail] =
        odd == of_device.end() ? std::pair("ok", std::string())
        : agreed ? std::pair("wrong", fmt::format("{}, and the others' to {:.9g}", got, *agreed))
                 : std::pair("untested",
                             got + ", and no majority agrees on a sum; check with a third node");
    Add(run.Text("node"), "arithmetic", run["device"], verdict, detail);
  }
}

void Checkup::AddProbes(const std::string& campaign, const Table& readings) {
  const Records all = RecordsOf(readings);
  std::map<Subject, std::optional<double>> history;
  for (const Records& earlier : GroupBy(all, {"campaign_id"})) {
    if (earlier.front().Text("campaign_id") == campaign) continue;
    for (const auto& [subject, values] : BySubject(earlier)) {
      history[subject] =
          std::max<std::optional<double>>(history[subject], Level(SummariseLogs(values)).value);
    }
  }
  for (auto& [subject, values] : BySubject(Where(all, "campaign_id", campaign))) {
    const auto& [nodes, test, device] = subject.errand;
    // A GPU's own speed does not depend on its node, which may have lost another GPU.
    const bool by_model = device == "cuda" && (test == "matmul" || test == "memory");
    Probe probe{Join(Words{test, device, by_model ? subject.device_name : subject.hardware}, "\n"),
                std::move(values), history[subject]};
    for (const Expectation& wanted : ExpectationsOf(nodes)) {
      const auto rate = wanted.rates.find(test == "allreduce" ? "link" : device + " " + test);
      if (rate != wanted.rates.end()) probe.expected = rate->second;
    }
    subjects_.push_back(subject);
    probes_.push_back(std::move(probe));
  }
}

void Checkup::AddSuite(const std::string& campaign, const Table& cases, const Table& runs,
                       const Table& readings) {
  CheckInventory();
  const Records good = RecordsOf(runs);
  CheckArithmetic(
      Where(good, [](const Record& run) { return run.Find("weights_checksum").has_value(); }));
  AddProbes(campaign, readings);
  for (const Records& of_test : GroupBy(good, {"case_id"})) {
    if (const auto cause = Throttling(of_test)) throttling_[of_test.front().Text("node")] = *cause;
  }
  for (const Record& of : Unfinished(RecordsOf(cases))) {
    if (of["node"] == Cell()) continue;
    Add(of.Text("node"), of.Text("workload"), of["device"], IsMishap(of) ? "untested" : "failed",
        of.Text("detail"));
  }
  // A run that never got its agent names no node.
  std::map<Cell, size_t> tests_done;
  for (const Records& of_test : GroupBy(good, {"node", "workload", "device"}))
    ++tests_done[of_test[0]["node"]];
  const std::set<std::string> bad = Bad(), untested = Untested();
  for (const Record& of : RecordsOf(nodes_)) {
    const std::string node = of.Text("node");
    const size_t tests = kCpuTests + (of.Number("gpu_count") > 0 ? kGpuTests : 0);
    if (tests_done[of["node"]] >= tests || bad.contains(node) || untested.contains(node)) continue;
    AddUntested(node, fmt::format("it ran {} of {} tests, and its agent is {}",
                                  tests_done[of["node"]], tests, of.Text("state")));
  }
}

std::vector<Errand> Checkup::Links(const std::set<std::string>& available) const {
  const std::set<std::string> bad = Bad();
  const auto takes_part = [&](const Record& of) {
    return available.contains(of.Text("node")) && !bad.contains(of.Text("node"));
  };
  std::vector<Errand> links;
  for (const Records& ring : GroupBy(Where(RecordsOf(nodes_), takes_part), {"hardware"})) {
    for (size_t i = 0; i < (ring.size() > 2 ? ring.size() : ring.size() - 1); ++i) {
      Words ends = {ring[i].Text("node"), ring[(i + 1) % ring.size()].Text("node")};
      std::ranges::sort(ends);
      links.push_back(
          {Join(ends, "+"), "allreduce", ring[i].Number("gpu_count") > 0 ? "cuda" : "cpu"});
    }
  }
  return links;
}

void Checkup::AddLinks(const std::string& campaign, const std::vector<Errand>& links,
                       const Table& cases, const Table& readings) {
  AddProbes(campaign, readings);
  const Records unfinished = Unfinished(RecordsOf(cases));
  for (const Errand& link : links) {
    if (std::ranges::count(subjects_, link, &Subject::errand) > 0) continue;
    const Words ends = Split(link.nodes, '+');
    const Records causes = Where(unfinished, [&](const Record& of) {
      return std::ranges::count(ends, of.Text("node")) > 0 && !IsMishap(of);
    });
    Add(link.nodes, link.test, link.device, causes.empty() ? "untested" : "failed",
        causes.empty() ? "the two agents were not there together" : causes.front().Text("detail"));
  }
}

std::set<Errand> Checkup::Suspects() const {
  const std::vector<Screening> screenings = Screen(probes_, thresholds_);
  std::set<Errand> errands;
  for (size_t i = 0; i < probes_.size(); ++i) {
    if (screenings[i].IsSuspect()) errands.insert(subjects_[i].errand);
    if (screenings[i].healthy) errands.insert(subjects_[*screenings[i].healthy].errand);
  }
  return errands;
}

void Checkup::Conclude(const std::string& campaign, const Table& readings) {
  auto further = BySubject(Where(RecordsOf(readings), "campaign_id", campaign));
  const std::vector<Screening> screenings = Screen(probes_, thresholds_);
  for (size_t i = 0; i < probes_.size(); ++i) {
    const Subject& subject = subjects_[i];
    const auto& [nodes, test, device] = subject.errand;
    const Screening& screening = screenings[i];
    const std::vector<double>& again = further[subject];
    std::string verdict = screening.IsSuspect() ? "untested" : "ok";
    Words details;
    if (screening.IsSuspect() && again.size() < 2)
      details.emplace_back("it looks slow, and could not be run again");
    if (screening.IsSuspect() && again.size() >= 2) {
      const Trial trial = Confirm(
          probes_[i], screening, again,
          screening.healthy ? further[subjects_[*screening.healthy]] : std::vector<double>(),
          thresholds_);
      verdict = trial.accused ? "slow" : "cleared";
      details.push_back(fmt::format("in {} more runs it was {} as fast as {}", again.size(),
                                    TimesText(trial.ratio), trial.against));
    }
    const Probe& probe = probes_[i];
    if (!screening.has_peers && !probe.history && !probe.expected)
      details.emplace_back("nothing to compare with yet");
    const double usual = screening.below_expected ? *probe.expected
                         : screening.below_history || (!screening.has_peers && probe.history)
                             ? *probe.history
                             : screening.usual;
    const auto throttled = throttling_.find(nodes);
    if (throttled != throttling_.end() && test == "matmul" && device == "cuda")
      details.push_back(throttled->second);
    findings_.rows.push_back({nodes, test, device, subject.device_uuid,
                              Level(SummariseLogs(probe.values)).value / 1e9, usual / 1e9,
                              test == "matmul" ? "GFLOP/s" : "GB/s", verdict,
                              TextOrNull(Join(details, "; "))});
  }
  std::ranges::stable_sort(findings_.rows, {}, [](const Row& row) {
    return std::pair(TextOf(row[0]).find('+') != std::string::npos, row[0]);
  });
}

std::set<std::string> Checkup::Bad() const {
  std::set<std::string> bad;
  std::vector<Words> links;
  std::map<std::string, int> bad_links;
  for (const Record& of : RecordsOf(findings_)) {
    if (std::ranges::count(Words{"slow", "wrong", "failed"}, of.Text("verdict")) == 0) continue;
    if (of.Text("test") != "allreduce") {
      bad.insert(of.Text("node"));
      continue;
    }
    for (const std::string& end : links.emplace_back(Split(of.Text("node"), '+'))) ++bad_links[end];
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
  for (const Record& of : Where(RecordsOf(findings_), "verdict", "untested")) {
    for (const std::string& node : Split(of.Text("node"), '+')) {
      if (!bad.contains(node)) untested.insert(node);
    }
  }
  return untested;
}

}  // namespace trainbench::analysis
