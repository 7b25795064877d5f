// What `check` concludes from the rows of its campaigns.
#pragma once

#include "coordinator/client/analysis/contract.h"
#include "coordinator/client/analysis/probe_set.h"
#include "coordinator/client/analysis/verdicts.h"

namespace trainbench::analysis {

// What some campaigns of a check have found. The runs are their good ones.
struct Measurements {
  std::vector<CaseRow> cases;
  std::vector<RunRow> runs;
  ProbeSet::Figures figures;
};

class Checkup {
 public:
  // `nodes` has each node that should be checked and has an agent.
  Checkup(const std::vector<CheckedNode>& nodes, Contract contract, ProbeSet probes,
          const Thresholds& thresholds);

  // Lists a node that has no agent, as untested or drained.
  void AddAbsent(const std::string& node, Health verdict, const std::string& why);
  // Takes the first campaign, in which every node runs the same tests.
  void AddSuite(const Measurements& suite, const std::vector<store::ChecksumRow>& earlier);

  // Returns the links between all nodes of each hardware kind, round by round.
  std::vector<NodeTest> Links(const std::set<std::string>& available, size_t most_rounds);
  // Returns what the contract asks for beyond the suite and the links.
  std::vector<NodeTest> ContractTests(const std::set<std::string>& available) const;
  // Returns the tests that cannot be decided yet, and for each a typical one to run beside it.
  std::vector<NodeTest> Undecided();
  // Takes what those `tests` have measured.
  void Add(const std::vector<NodeTest>& tests, const Measurements& measured);

  // Call it once, last.
  Verdicts Conclude(const std::vector<HealthRow>& inspections);
  // Names throttled GPUs and other processes' load.
  Words Warnings() const;

 private:
  // The strictest of what the contract's entries ask of one node.
  struct Terms {
    std::map<std::pair<std::optional<Device>, std::string>, double> floors;
    std::optional<double> spread;
  };

  const Terms& TermsOf(const std::string& name);
  const CheckedNode& FirstOf(const std::string& nodes) const;
  void AddRow(const NodeTest& test, Health verdict, const std::string& detail = "");
  // Returns the tests that have new rates.
  std::set<NodeTest> AddFigures(const Measurements& measured);
  void AddRulings();
  std::string RemarkOn(const Subject& subject, Health verdict) const;
  // What should have been measured, and was not, must not pass.
  void AddUnmeasured();
  void AddIdentities(Verdicts& verdicts) const;

  std::map<std::string, CheckedNode> nodes_;
  Contract contract_;
  std::map<std::string, Terms> terms_;
  ProbeSet probes_;
  Thresholds thresholds_;
  std::set<std::string> should_link_;
  std::set<NodeTest> given_up_;  // Their last batch brought no rate.
  std::map<std::string, std::string> throttling_;
  std::map<std::string, double> other_load_;
  std::vector<HealthRow> rows_;
};

}  // namespace trainbench::analysis
