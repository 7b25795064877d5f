#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "coordinator/client/analysis/health.h"
#include "coordinator/client/analysis/record.h"

// What `check` concludes from the rows of its campaigns.
namespace trainbench::analysis {

// What a site expects of the nodes that fit all selectors given.
struct Expectation {
  std::string hardware;  // A part of the hardware kind, in any letter case.
  std::string partition;
  std::optional<int64_t> gpus;
  // By "cpu matmul", "cuda transfer", ..., or "link".
  std::map<std::string, double> rates;
};

// A test to repeat. `nodes` is one name, or for allreduce two, joined by '+'.
struct Errand {
  std::string nodes;
  std::string test;
  std::string device;

  auto operator<=>(const Errand&) const = default;
};

// What a probe measures.
struct Subject {
  Errand errand;
  Cell device_uuid;
  Cell threads;
  std::string hardware;
  std::string device_name;

  auto operator<=>(const Subject&) const = default;
};

class Checkup {
 public:
  // `nodes` has a row of the view `nodes` for each that should be checked and has an agent.
  Checkup(Table nodes, std::vector<Expectation> expectations, const Thresholds& thresholds);

  void AddUntested(const std::string& node, const std::string& why);
  // Of the first campaign: its cases, its good runs, and all store::Readings.
  void AddSuite(const std::string& campaign, const Table& cases, const Table& runs,
                const Table& readings);

  // Neighbours in a ring of each hardware kind, among these nodes. A slow port shows in two.
  std::vector<Errand> Links(const std::set<std::string>& available) const;
  void AddLinks(const std::string& campaign, const std::vector<Errand>& links, const Table& cases,
                const Table& readings);

  // The suspects, and a healthy companion for each.
  std::set<Errand> Suspects() const;
  // Judges them by that campaign; without one, none can be judged. Call it once, last.
  void Conclude(const std::string& campaign, const Table& readings);

  // node, test, device, device_uuid, value, usual, unit, verdict, detail. The verdicts are ok,
  // cleared (a suspect that further runs did not confirm), slow, wrong, failed and untested.
  const Table& Findings() const { return findings_; }
  std::set<std::string> Bad() const;
  std::set<std::string> Untested() const;

 private:
  void Add(const std::string& node, const std::string& test, const Cell& device,
           const std::string& verdict, const std::string& detail);
  void AddProbes(const std::string& campaign, const Table& readings);
  void CheckInventory();
  void CheckArithmetic(const Records& runs);
  std::vector<Expectation> ExpectationsOf(const std::string& node) const;

  Table nodes_;
  std::vector<Expectation> expectations_;
  Thresholds thresholds_;
  std::vector<Subject> subjects_;  // One for each probe.
  std::vector<Probe> probes_;
  std::map<std::string, std::string> throttling_;
  Table findings_;
};

}  // namespace trainbench::analysis
