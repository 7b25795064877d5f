#include "coordinator/store/queries.h"

#include "common/base/text.h"

namespace trainbench::store {

std::string OfCampaigns(const Ids& campaigns, const std::string& view) {
  std::vector<std::string> rows;
  rows.reserve(campaigns.size());
  for (size_t i = 1; i <= campaigns.size(); ++i) rows.push_back(Concat("(?", i, ", ", i, ")"));
  const std::string chosen =
      campaigns.empty() ? "SELECT campaign_id, rowid AS position FROM stored_campaigns"
                        : "SELECT column1 AS campaign_id, column2 AS position FROM (VALUES " +
                              Join(rows, ",") + ")";
  return " FROM (" + chosen + ") AS chosen CROSS JOIN " + view + " USING (campaign_id) ";
}

Query FindCampaigns(const std::string& word) {
  if (word.empty()) return {"SELECT campaign_id FROM stored_campaigns ORDER BY rowid DESC LIMIT 1"};
  return {
      "WITH named AS (SELECT campaign_id FROM stored_campaigns WHERE campaign_id = ?1 OR name = ?1 "
      "ORDER BY campaign_id = ?1 DESC, rowid DESC LIMIT 1) "
      "SELECT * FROM named UNION ALL SELECT campaign_id FROM stored_campaigns "
      "WHERE campaign_id BETWEEN ?1 AND ?1 || '~' AND NOT EXISTS (SELECT * FROM named) LIMIT 5",
      {word}};
}

Query CampaignOverview(int most) {
  return {
      "SELECT p.campaign_id, p.name, p.state, p.submitted_at, "
      "group_concat(DISTINCT c.workload) AS workloads, "
      "count(*) FILTER (WHERE r.state = 'queued') AS queued, "
      "count(*) FILTER (WHERE r.state = 'running') AS running, "
      "count(*) FILTER (WHERE r.state = 'succeeded') AS succeeded, "
      "count(*) FILTER (WHERE r.state = 'failed') AS failed, "
      "count(*) FILTER (WHERE r.state = 'cancelled') AS cancelled "
      "FROM (SELECT rowid AS position, campaign_id, name, state, submitted_at "
      "FROM stored_campaigns ORDER BY rowid DESC LIMIT CAST(?1 AS INTEGER)) AS p "
      "LEFT JOIN stored_cases AS c USING (campaign_id) LEFT JOIN stored_runs AS r USING (case_id) "
      "GROUP BY p.position ORDER BY p.position",
      {std::to_string(most)}};
}

Query IfCancelled(const std::string& campaign) {
  return {"SELECT 1 FROM campaigns WHERE campaign_id = ?1 AND state = 'cancelled'", {campaign}};
}

Query Standing(const std::string& campaign) {
  return {
      "SELECT p.state, count(r.end_order), count(r.id) FROM stored_campaigns AS p "
      "LEFT JOIN stored_cases USING (campaign_id) LEFT JOIN stored_runs AS r USING (case_id) "
      "WHERE p.campaign_id = ?1 GROUP BY p.campaign_id",
      {campaign}};
}

Query Results(const Ids& campaigns) {
  return {"SELECT results.*" + OfCampaigns(campaigns, "results") +
              "ORDER BY chosen.position, length(run_id), run_id",
          campaigns};
}

Query Cases(const Ids& campaigns) {
  return {"SELECT cases.*" + OfCampaigns(campaigns, "cases") + "ORDER BY chosen.position, number",
          campaigns};
}

Query CaseMetrics(const Ids& campaigns) {
  return {"SELECT case_id, m.name, avg(m.value) AS value, count(*) - count(m.value) AS missing" +
              OfCampaigns(campaigns, "stored_cases") +
              "CROSS JOIN stored_runs AS r USING (case_id) "
              "CROSS JOIN stored_metrics AS m ON m.run = r.id AND m.rank = 0 "
              "WHERE r.state = 'succeeded' AND (m.name IN ('exposed_communication', "
              "'latency_p50', 'latency_p99', 'time_to_accuracy', 'epoch_samples') "
              "OR m.name GLOB '*/[0-9]*') GROUP BY case_id, m.name",
          campaigns};
}

Query AskedSettings(const Ids& campaigns) {
  return {
      "SELECT case_id, settings, data, data_limit, task, tuning, engine, precision, no_graph, "
      "device, threads, coalesce(spec ->> '$.smt', 0) AS smt, node_count, ranks, "
      "iif(spec ->> '$.model.max_batch', 'max', (global_batch + ranks - 1) / ranks) "
      "AS batch_per_rank, length, seed" +
          OfCampaigns(campaigns, "stored_cases"),
      campaigns};
}

Query DataNotes(const std::string& run_id) {
  return {
      "SELECT line FROM stored_runs AS r JOIN stored_cases AS c USING (case_id) "
      "JOIN stored_logs ON run = r.id WHERE run_id = ?1 AND c.data <> 'synthetic' "
      "AND line LIKE 'data: %'",
      {run_id}};
}

Query Warnings(const Ids& campaigns) {
  return {
      "SELECT DISTINCT warnings" + OfCampaigns(campaigns, "results") + "WHERE warnings IS NOT NULL",
      campaigns};
}

Query EndedRuns(const std::string& campaign, size_t known) {
  return {
      "SELECT results.* FROM (SELECT run_id, end_order FROM stored_cases "
      "CROSS JOIN stored_runs USING (case_id) WHERE campaign_id = ?1 AND end_order IS NOT NULL "
      "ORDER BY end_order LIMIT -1 OFFSET CAST(?2 AS INTEGER)) "
      "CROSS JOIN results USING (run_id) ORDER BY end_order",
      {campaign, std::to_string(known)}};
}

Query Logs(const std::string& run_id) {
  return {"SELECT rank, line FROM logs WHERE run_id = ?1 ORDER BY rank, sequence", {run_id}};
}

Query FindRun(const std::string& run_id) {
  return {"SELECT * FROM results WHERE run_id = ?1", {run_id}};
}

Query Agents(bool all) {
  if (all) return {"SELECT * FROM nodes ORDER BY agent, joined_at"};
  return {
      "SELECT nodes.* FROM nodes JOIN stored_agents AS a USING (incarnation) "
      "WHERE a.rowid = (SELECT max(rowid) FROM stored_agents WHERE name = a.name AND site IS NULL) "
      "AND a.state <> 'left' OR a.state = 'up' ORDER BY agent"};
}

}  // namespace trainbench::store
