// Which agents would take a command that repeats a case.
#pragma once

#include "coordinator/client/analysis/variant.h"

namespace trainbench::analysis {

// The least that a node has, of those on which a case would run.
struct Capacity {
  int64_t cores = INT64_MAX, hardware_threads = INT64_MAX, gpus = INT64_MAX;
  uint64_t memory_bytes = UINT64_MAX, gpu_bytes = UINT64_MAX;
};

// While agents are up that serve every command, they are the ones that count. Otherwise, and for a
// case of a Slurm job or of another site, only those that ran the case do.
class KnownAgents {
 public:
  explicit KnownAgents(const std::vector<store::HelloRow>& rows);
  ~KnownAgents();

  // Returns nothing if the planner would find no agents for it. A Slurm job is judged by one node
  // and one GPU, since only Slurm knows whether it can give more.
  std::optional<Capacity> For(const Variant& variant);
  // Returns the partitions in which a job had a GPU for it.
  std::map<std::string, Capacity> GpuPartitionsFor(const Variant& variant);
  // Returns whether all these nodes would take a command.
  bool Has(const CaseRow& row, const Words& nodes) const;

 private:
  struct Entry;

  Refs<Entry> Serving(const CaseRow& row) const;

  std::vector<Entry> entries_;  // The latest comes first.
  std::map<Row, std::optional<Capacity>> capacities_;
  std::map<Row, std::map<std::string, Capacity>> partitions_;
};

}  // namespace trainbench::analysis
