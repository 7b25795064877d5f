// What the workload `storage` has measured, for the cost of checkpoints.
#pragma once

#include "coordinator/store/row_loader.h"

namespace trainbench::store {

// How fast all ranks of one case wrote to a folder. Its samples are millions of bytes.
struct StorageRow {
  Text case_id, site, cluster, partition, hardware, path;
  int64_t node_count = 1, ranks = 1, runs = 0, bytes = 0;
  double samples_per_s = 0;
  std::optional<double> log_deviation;
  TRAINBENCH_COLUMNS(case_id, site, cluster, partition, hardware, path, node_count, ranks, runs,
                     bytes, samples_per_s, log_deviation)
};

// Covers all campaigns, oldest first. It leaves out folders in memory, which keep no checkpoint.
inline RowQuery<StorageRow> StorageRates() {
  return {
      {"SELECT c.case_id, c.site, c.cluster, c.partition, c.hardware, c.node_count, c.ranks, "
       "c.runs, c.samples_per_s, c.log_deviation, k.spec ->> '$.ceiling.path' AS path, "
       "CAST(k.spec ->> '$.ceiling.bytes' AS INTEGER) AS bytes FROM client_cases AS k "
       "CROSS JOIN cases AS c USING (case_id) "
       "CROSS JOIN client_campaigns AS p ON p.campaign_id = k.campaign_id "
       "WHERE k.workload = 'storage' AND k.work = 'storage' AND k.samples_per_s > 0 AND NOT EXISTS "
       "(SELECT * FROM client_runs AS r CROSS JOIN client_metrics USING (run) "
       "WHERE r.case_id = k.case_id AND name = 'in_memory' AND value > 0) "
       "ORDER BY p.submitted_at, p.position, c.number"}};
}

}  // namespace trainbench::store
