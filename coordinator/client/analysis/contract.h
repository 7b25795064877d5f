// What `check --expect` asks of nodes, and the clauses that need no measurement.
#pragma once

#include "coordinator/client/analysis/node_tests.h"
#include "coordinator/store/health_queries.h"
#include "trainbench/v1/agent.pb.h"
#include "trainbench/v1/campaign.pb.h"

namespace trainbench::analysis {

using store::Health, store::HealthRow, store::NodeHealthRow, store::NodeState;

struct CheckedNode {
  store::AgentRow agent;
  v1::Hello hello;

  const std::string& Name() const { return *agent.node; }
  Device MainDevice() const { return agent.gpu_count > 0 ? Device::kCuda : Device::kCpu; }
};

struct WorkloadClause {
  std::string test;
  // It has one sweep, of one setting.
  v1::CampaignRequest request;
  uint32_t nodes = 1;
  std::optional<Device> device;  // Without it, a node's GPUs are used if it has any.
  // These are floors, in the unit of the test.
  std::optional<double> rate, efficiency;
};

// It applies to the nodes that fit all selectors given.
struct Expectation {
  std::string hardware;  // It is a part of the hardware kind, in any letter case.
  std::string partition;
  std::optional<int64_t> gpus;
  std::optional<double> memory_size, gpu_memory_size;
  std::map<std::string, std::string> versions;
  std::map<std::pair<Device, std::string>, double> rates;  // They are by device and test.
  std::optional<double> link, spread;
  std::vector<WorkloadClause> workloads;

  // Returns words such as "hardware H100, partition gpu".
  std::string Selectors() const;
  bool Fits(const CheckedNode& node) const;
  // Returns the floor of each test that it asks of the node. A link has no device here.
  std::map<std::pair<std::optional<Device>, std::string>, double> Floors(
      const CheckedNode& node) const;
};
using Contract = std::vector<Expectation>;

// Returns every version that a contract can name. It is empty where the node does not tell.
std::map<std::string, std::string> VersionsOf(const v1::Hello& hello);
// Returns whether `wanted`, such as "550.54" or ">= 550", admits the version.
bool VersionFits(const std::string& version, const std::string& wanted);

// Judges the node's GPUs, memory sizes and versions.
std::vector<HealthRow> Inventory(const CheckedNode& node, const Contract& contract);

}  // namespace trainbench::analysis
