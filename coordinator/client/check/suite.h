#pragma once

#include "coordinator/client/analysis/contract.h"

namespace trainbench::check {

// Turns the tests of a check into requests, which have no id, name or number of runs yet.
class Suite {
 public:
  // Without `seconds`, a contract's workloads run until they are steady, and the other tests for
  // a second. With `heating_s` above 0, matmul loads the GPUs that long.
  Suite(const analysis::Contract& contract, std::optional<double> seconds, double heating_s);

  // Returns the tests that every node takes, or only those that are `named`.
  v1::CampaignRequest ForAll(const Words& named) const;
  v1::CampaignRequest For(std::span<const analysis::NodeTest> tests) const;

 private:
  v1::Sweep OwnSweep(const std::string& test, std::optional<run::Device> device) const;
  v1::Sweep SweepOf(const std::string& test, std::optional<run::Device> device) const;

  std::optional<double> seconds_;
  double heating_s_;
  std::map<std::string, analysis::WorkloadClause> clauses_;
  // It has the contract's models and scripts, which agents must admit from their start.
  v1::CampaignRequest base_;
};

}  // namespace trainbench::check
