#include "coordinator/store/health_queries.h"

namespace trainbench::store {
namespace {

// Returns a FROM clause and the start of a WHERE clause.
std::string Within(const CheckScope& scope, const std::string& view) {
  std::string clauses = OfCampaigns(scope.campaigns, view) + "WHERE true";
  if (!scope.age_s) return clauses;
  return Concat(clauses,
                " AND chosen.campaign_id IN (SELECT campaign_id FROM campaigns WHERE "
                "julianday(submitted_at) >= julianday('now') - ",
                FormatFixed(*scope.age_s, 3), " / 86400.0)");
}

}  // namespace

RowQuery<HealthRow> Diagnoses(const CheckScope& scope) {
  return {{"SELECT health.*" + Within(scope, "health") + " ORDER BY checked_at", scope.campaigns}};
}

RowQuery<NodeHealthRow> NodeStates(const CheckScope& scope) {
  return {{"SELECT node_health.*, unixepoch(checked_at) AS checked_s" +
               Within(scope, "node_health") + " ORDER BY checked_at",
           scope.campaigns}};
}

RowQuery<UnmetEntryRow> UnmetEntries(const CheckScope& scope) {
  return {{"SELECT value AS selectors, campaign_id FROM (SELECT campaigns.*" +
               Within(scope, "campaigns") + "), json_each(request, '$.check.unmet_entries')",
           scope.campaigns}};
}

RowQuery<HealthRow> Convictions(const CheckScope& scope) {
  return {{"SELECT * FROM (SELECT health.*, max(checked_at)" + Within(scope, "health") +
               " AND site ISNULL AND verdict IN ('ok', 'cleared', 'slow') AND reference NOTNULL "
               "GROUP BY node, test, device, device_uuid) WHERE verdict = 'slow'",
           scope.campaigns}};
}

RowQuery<CheckPartRow> CheckParts() {
  return {
      {"SELECT campaign_id AS check_id, campaign_id FROM campaigns "
       "WHERE request -> '$.check' NOTNULL UNION ALL "
       "SELECT campaign_id, value FROM campaigns, json_each(request, '$.check.campaigns')"}};
}

RowQuery<FigureRow> Figures(const CheckScope& scope) {
  const std::string ranks =
      "WITH k AS (SELECT client_good_ranks.*, (SELECT spec FROM client_cases "
      "WHERE case_id = client_good_ranks.case_id) AS spec" +
      Within(scope, "client_good_ranks") +
      " AND site ISNULL AND (workload IN ('matmul', 'memory', 'transfer', 'allreduce') "
      "OR rank = 0)) ";
  const std::string shared =
      "SELECT run, rank, k.campaign_id, k.hardware, k.device, k.device_name, k.threads, k.ranks, "
      "k.device <> 'cpu' AND spec ->> '$.length.seconds' >= 30 AS is_sustained, ";
  const std::string ceilings_and_links =
      "workload || iif(coalesce(requested_precision, 'fp32') = 'fp32', '', "
      "' ' || requested_precision) AS test, "
      "iif(workload = 'allreduce', (SELECT min(node) || '+' || max(node) FROM ranks "
      "WHERE run_id = k.run_id), node) AS node, "
      "iif(workload = 'allreduce', NULL, device_uuid) AS device_uuid, value, "
      "NULL AS tokens_per_s, NULL AS tag, NULL AS work_hash "
      "FROM k CROSS JOIN client_metrics USING (run, rank) "
      "WHERE workload IN ('matmul', 'memory', 'transfer', 'allreduce') AND value > 0 "
      "AND iif(workload = 'allreduce', name = 'busbw/16777216' AND node_count = 2 "
      "AND ranks = 2 AND rank = 0, name = 'ceiling') ";
  const std::string workloads =
      "NULL, NULL, NULL, samples_per_s, tokens_per_s, spec ->> '$.probe', work_hash "
      "FROM k CROSS JOIN results USING (run_id) WHERE rank = 0 AND samples_per_s > 0 "
      "AND spec ->> '$.probe' GLOB 'check*' "
      "AND k.workload NOT IN ('matmul', 'memory', 'transfer', 'allreduce') ";
  return {
      {ranks + shared + ceilings_and_links + "UNION ALL " + shared + workloads + "ORDER BY 1, 2",
       scope.campaigns}};
}

RowQuery<HealthRow> Inspections(const Ids& campaigns) {
  return {
      {"SELECT node, test, verdict, detail, i.device AS device_uuid, value, reference, unit, "
       "max(instr('untested ok failed', verdict)), NULL AS device, NULL AS serial, "
       "NULL AS hardware, NULL AS against, NULL AS clause, NULL AS value_low, "
       "NULL AS value_high, NULL AS campaign_id, NULL AS site, NULL AS checked_at "
       "FROM inspections AS i WHERE run_id IN (SELECT run_id" +
           OfCampaigns(campaigns, "client_cases") +
           "CROSS JOIN client_runs USING (case_id)) GROUP BY node, test, i.device",
       campaigns}};
}

RowQuery<ChecksumRow> LastChecksums(const std::string& campaign, std::optional<double> age_s) {
  return {
      {"WITH sums AS (SELECT node, weights_checksum, campaign_id, work_hash, framework_version, "
       "chosen.position" +
           Within({.age_s = age_s}, "results") +
           " AND site ISNULL AND weights_checksum NOTNULL AND case_id IN (SELECT case_id FROM "
           "client_cases WHERE spec ->> '$.probe' = 'arithmetic')) "
           "SELECT * FROM (SELECT *, rank() OVER (PARTITION BY node ORDER BY position DESC) AS "
           "age FROM sums WHERE (work_hash, framework_version) IN (SELECT work_hash, "
           "framework_version FROM sums WHERE campaign_id = ?1)) WHERE age = 1",
       {campaign}}};
}

RowQuery<AgentHelloRow> LatestHellos(const Words& agents) {
  return {
      {"SELECT agent, hello, max(joined_at) FROM nodes JOIN client_agents USING (incarnation) "
       "WHERE site ISNULL AND agent IN (" +
           Join(Words(agents.size(), "?"), ", ") + ") GROUP BY agent",
       agents}};
}

}  // namespace trainbench::store
