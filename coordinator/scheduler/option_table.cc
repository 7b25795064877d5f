#include "coordinator/scheduler/setting_columns.h"

namespace trainbench::scheduler {

const std::vector<SettingColumn>& SettingColumns() {
  using enum Axis;
  static const std::vector<SettingColumn> kColumns = {
      {"workload", kWorkload, "workload"},
      {"settings", kParameters, "set", "with {}"},
      {"data", kData, "data", "on {} data"},
      {"data_limit", kLimit, "limit", "(a subset of {})"},
      {"task", kTask, "task", "task {}"},
      {"tuning", kTuning, "tuning"},
      {"engine", kEngine, "engine"},
      {"requested_precision", kPrecision, "asked for", "asked for {}"},
      {"no_graph", kOther, "no graph", "no graph", "0"},
      {"device", kDevice, "device"},
      {"threads", kThreads, "threads", "threads {}"},
      {"smt", kSmt, "smt", "counted as {}", "cores"},
      {"node_count", kNodes, "nodes", "{} nodes", "1"},
      {"ranks", kRanks, "ranks", "{} ranks", "1"},
      {"global_batch", kBatch, "global batch", "global batch {}"},
      {"length", kLength, "length"},
      {"seed", kSeed, "seed", "seed {}", "0"}};
  return kColumns;
}

}  // namespace trainbench::scheduler
