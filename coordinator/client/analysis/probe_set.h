// The rates of a check, with their history, as the probes that health.h judges.
#pragma once

#include "coordinator/client/analysis/health.h"
#include "coordinator/client/analysis/node_tests.h"
#include "coordinator/store/health_queries.h"

namespace trainbench::analysis {

// What a probe measures. Only rates of one subject are each other's history.
struct Subject {
  NodeTest test;
  Text device_uuid, hardware, device_name, work_hash;
  std::optional<int64_t> threads;
  bool is_sustained = false;

  auto operator<=>(const Subject&) const = default;
};

class ProbeSet {
 public:
  using Figures = std::vector<store::FigureRow>;

  // `earlier` are the figures of all earlier campaigns.
  ProbeSet(const Figures& earlier, const std::vector<store::HealthRow>& convictions);

  // A subject's first campaign gives its first runs, and each later one further runs. Returns the
  // tests that these figures are of.
  std::set<NodeTest> Add(const Figures& figures);

  // Returns the tests in which a node was to blame for being slower than its peers or its history,
  // and that have not passed since. Each is of one node, and a link has no device.
  std::set<NodeTest> OpenFaults() const;

  // The two lists have the same order.
  const std::vector<Subject>& Subjects() const { return subjects_; }
  std::vector<Probe>& Probes() { return probes_; }

 private:
  Probe NewProbe(const Subject& subject) const;

  std::map<Subject, double> history_;
  std::map<std::string, double> kind_history_;
  std::map<std::pair<NodeTest, Text>, store::HealthRow> convictions_;
  std::map<Subject, size_t> index_;
  std::vector<Subject> subjects_;
  std::vector<Probe> probes_;
};

}  // namespace trainbench::analysis
