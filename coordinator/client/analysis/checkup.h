// What `check` concludes from the rows of its campaigns.
#pragma once

#include <set>

#include "coordinator/client/analysis/cases.h"
#include "coordinator/client/analysis/health.h"

namespace trainbench::analysis {

// What a site expects of the nodes that fit all selectors given.
struct Expectation {
  std::string hardware;  // It is a part of the hardware kind, in any letter case.
  std::string partition;
  std::optional<int64_t> gpus;
  std::map<std::pair<Device, std::string>, double> rates;  // They are by device and test.
  std::optional<double> link;
};

// A test on one node. For allreduce, `nodes` is two names joined by '+'.
struct NodeTest {
  std::string nodes;
  std::string test;
  std::optional<Device> device;

  bool IsLink() const { return test == "allreduce"; }
  auto operator<=>(const NodeTest&) const = default;
};

// What a probe measures.
struct Subject {
  NodeTest test;
  Text device_uuid;
  std::optional<int64_t> threads;
  Text hardware;
  Text device_name;

  auto operator<=>(const Subject&) const = default;
};

// A suspect is cleared if further runs do not confirm that it is slow.
enum class Health : uint8_t { kOk, kCleared, kSlow, kWrong, kFailed, kUntested };
inline constexpr std::array kHealthNames = {"ok", "cleared", "slow", "wrong", "failed", "untested"};
constexpr NameList Names(Health /*any*/) { return kHealthNames; }

struct Diagnosis {
  NodeTest test;
  Health verdict = Health::kOk;
  std::string detail;
  Text device_uuid;
  std::optional<double> rate, usual_rate;  // They are in FLOP/s or bytes/s.
};

class Checkup {
 public:
  using Readings = std::vector<store::ReadingRow>;

  // `nodes` has the agent of each node that should be checked and has one.
  Checkup(std::vector<store::AgentRow> nodes, std::vector<Expectation> expectations,
          const Thresholds& thresholds);

  void AddUntested(const std::string& node, const std::string& why);
  // Takes the cases and good runs of the first campaign. Here and below, `readings` are those of
  // all campaigns, since the earlier ones are each device's history.
  void AddSuite(const std::string& campaign, const CaseList& cases, const RunList& runs,
                const Readings& readings);

  // Pairs the neighbours in a ring of each hardware kind, so that a slow port shows in two links.
  std::vector<NodeTest> Links(const std::set<std::string>& available) const;
  void AddLinks(const std::string& campaign, const std::vector<NodeTest>& links,
                const CaseList& cases, const Readings& readings);

  // Returns the tests to repeat: each suspect, and a healthy one to set it against.
  std::set<NodeTest> Suspects() const;
  // Judges the suspects by that campaign, or leaves them untested. Call it once, last.
  void Conclude(const std::string& campaign, const Readings& readings);

  const std::vector<Diagnosis>& Diagnoses() const { return diagnoses_; }
  std::set<std::string> Bad() const;
  std::set<std::string> Untested() const;

 private:
  void AddProbes(const std::string& campaign, const Readings& readings);
  // An expected figure that nothing has measured must not pass.
  void AddUnmeasured();
  void CheckInventory();
  void CheckArithmetic(const RunList& runs);
  std::vector<Expectation> ExpectationsOf(const std::string& nodes) const;

  std::vector<store::AgentRow> nodes_;
  std::vector<Expectation> expectations_;
  Thresholds thresholds_;
  std::vector<Subject> subjects_;  // There is one for each probe.
  std::vector<Probe> probes_;
  std::map<std::string, std::string> throttling_;
  std::vector<Diagnosis> diagnoses_;
};

}  // namespace trainbench::analysis
