// From the rulings on single tests to the state of each node.
#pragma once

#include "coordinator/client/analysis/health.h"
#include "coordinator/client/analysis/node_tests.h"
#include "coordinator/store/health_queries.h"

namespace trainbench::analysis {

using store::Health, store::HealthRow, store::NodeHealthRow, store::NodeState;

// Both lists are sorted by node, and the tests of several nodes come last.
struct Verdicts {
  std::vector<HealthRow> tests;
  std::vector<NodeHealthRow> nodes;
  std::vector<store::UnmetEntryRow> unmet_entries;

  Words NodesIn(NodeState state) const;
  // Returns whether some node is healthy, all others are healthy or drained, and no entry is unmet.
  bool AreGood() const;
  // Returns a sentence for each unmet entry.
  Words UnmetTexts() const;
  // Returns the nodes that may be faulty. That leaves out those which only lack a reference.
  Words ToExclude() const;
};

// Returns "at least 50,000 GFLOP/s".
std::string FloorText(const std::string& test, double floor);
std::string SpreadText(double spread);
std::string UnmetEntryText(const std::string& selectors);

// Returns the test's row, and one for its spread if the contract limits that.
std::vector<HealthRow> RowsOfRuling(const NodeTest& test, const Probe& probe, const Ruling& ruling);

std::set<std::string> BadNodes(const std::vector<HealthRow>& rows);

// A node whose rates were all compared with nothing gains a row that says so.
Verdicts VerdictsOf(std::vector<HealthRow> rows);

// Returns a name such as "matmul on GPU-1a2b" or "allreduce on cpu of n1+n2".
std::string TestText(const HealthRow& row);

// Returns whether it is a rate that had nothing to compare with.
inline bool IsUncompared(const HealthRow& row) {
  return row.verdict == Health::kOk && row.value_low && !row.against;
}

// Returns the figure over its reference, if the test is of speed and has both.
std::optional<double> RelativeFigure(const HealthRow& row);

}  // namespace trainbench::analysis
