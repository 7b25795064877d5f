#include "coordinator/store/queries.h"

namespace trainbench::store {

std::string OfCampaigns(const Ids& campaigns, const std::string& view) {
  Words rows;
  rows.reserve(campaigns.size());
  for (size_t i = 1; i <= campaigns.size(); ++i) rows.push_back(Concat("(?", i, ", ", i, ")"));
  const std::string chosen =
      campaigns.empty() ? "SELECT campaign_id, position FROM client_campaigns"
                        : "SELECT column1 AS campaign_id, column2 AS position FROM (VALUES " +
                              Join(rows, ",") + ")";
  return " FROM (" + chosen + ") AS chosen CROSS JOIN " + view + " USING (campaign_id) ";
}

Query FindCampaigns(const std::string& word) {
  if (word.empty())
    return {"SELECT campaign_id FROM client_campaigns ORDER BY position DESC LIMIT 1"};
  return {
      "WITH named AS (SELECT campaign_id FROM client_campaigns WHERE campaign_id = ?1 OR name = ?1 "
      "ORDER BY campaign_id = ?1 DESC, position DESC LIMIT 1) "
      "SELECT * FROM named UNION ALL SELECT campaign_id FROM campaigns "
      "WHERE campaign_id BETWEEN ?1 AND ?1 || '~' AND NOT EXISTS (SELECT * FROM named) LIMIT 5",
      {word}};
}

Query CampaignOverview(int most) {
  std::string counts;
  for (const std::string& state : AllNames<run::State>())
    counts += Concat(", count(*) FILTER (WHERE r.state = '", state, "') AS ", state);
  return {
      "SELECT p.campaign_id, p.name, p.state, p.submitted_at, "
      "group_concat(DISTINCT c.workload) AS workloads" +
          counts +
          ", p.submitted_by FROM (SELECT position, campaign_id, name, state, submitted_at, "
          "request ->> '$.submitted_by' AS submitted_by FROM client_campaigns "
          "ORDER BY position DESC LIMIT CAST(?1 AS INTEGER)) AS p "
          "LEFT JOIN client_cases AS c USING (campaign_id) "
          "LEFT JOIN client_runs AS r USING (case_id) GROUP BY p.position ORDER BY p.position",
      {std::to_string(most)}};
}

RowQuery<CampaignRow> Requests(const Ids& campaigns) {
  return {
      {"SELECT p.*" + OfCampaigns(campaigns, "client_campaigns AS p") + "ORDER BY chosen.position",
       campaigns}};
}

RowQuery<DescriptionRow> Descriptions(const Ids& campaigns) {
  return {{"SELECT campaign_id, key AS workload, value AS yaml" +
               OfCampaigns(campaigns, "campaigns") + ", json_each(request, '$.descriptions')",
           campaigns}};
}

Query IfCancelled(const std::string& campaign) {
  return {"SELECT 1 FROM campaigns WHERE campaign_id = ?1 AND state = 'cancelled'", {campaign}};
}

Query Standing(const std::string& campaign) {
  return {
      "SELECT p.state, count(r.end_order), count(r.run) FROM campaigns AS p "
      "LEFT JOIN client_cases USING (campaign_id) LEFT JOIN client_runs AS r USING (case_id) "
      "WHERE p.campaign_id = ?1 GROUP BY p.campaign_id",
      {campaign}};
}

Query LatestWith(const std::string& workload) {
  return {
      "SELECT campaign_id FROM client_campaigns AS p WHERE EXISTS (SELECT * FROM client_cases "
      "WHERE campaign_id = p.campaign_id AND workload = ?1 AND samples_per_s > 0 "
      "AND spec -> '$.probe' ISNULL) "
      "ORDER BY position DESC LIMIT 2",
      {workload}};
}

Query WithProbes(const Words& keys, int days) {
  return {Concat("SELECT campaign_id FROM campaigns WHERE site ISNULL AND ",
                 "julianday(submitted_at) > julianday('now') - ", days,
                 " AND campaign_id IN (SELECT campaign_id FROM client_cases "
                 "WHERE spec ->> '$.probe' IN (SELECT value FROM json_each(?1))) "
                 "ORDER BY submitted_at"),
          {"[\"" + Join(keys, "\",\"") + "\"]"}};
}

Query CampaignsBehind(const std::string& campaign) {
  return {
      "SELECT value FROM campaigns, json_each(coalesce(request -> '$.plan.campaigns', "
      "request -> '$.check.campaigns')) WHERE campaign_id = ?1",
      {campaign}};
}

RowQuery<CaseRow> Cases(const Ids& campaigns) {
  return {
      {"SELECT cases.*, param_count, flops_per_sample, "
       "nullif(job ->> '$.gpu_type', 'any') AS gpu_type, job ->> '$.exclude' AS "
       "excluded_nodes, threads_per_core, work, ends_by, asked_batch, given_global_batch, "
       "script_arguments, "
       "unsteady_detail, unmasked_flops_per_sample, product_type, target, "
       "json_object('python', spec ->> '$.python', 'script', spec -> '$.script') AS needs, "
       "target ->> '$.job_id' NOTNULL AS in_job, target ->> '$.command_id' NOTNULL AS by_command, "
       "spec ->> '$.script.trace' NOTNULL AS traced, spec ->> '$.probe' AS probe" +
           OfCampaigns(campaigns, "cases") +
           "CROSS JOIN client_cases USING (case_id) ORDER BY chosen.position, number",
       campaigns}};
}

RowQuery<AskedRow> AskedSettings(const Ids& campaigns) {
  std::string columns = AskedRow::kColumns;
  for (const auto& setting : scheduler::SettingColumns()) columns += Concat(", ", setting.name);
  return {{"SELECT " + columns + OfCampaigns(campaigns, "client_cases"), campaigns}};
}

RowQuery<SpecRow> FindCase(const std::string& case_id) {
  return {{"SELECT campaign_id, spec, target FROM client_cases WHERE case_id = ?1", {case_id}}};
}

Query NamedAgents(const std::string& campaign) {
  return {
      "SELECT DISTINCT value FROM client_cases, json_each(target, '$.agent_names') "
      "WHERE campaign_id = ?1",
      {campaign}};
}

RowQuery<ResultRow> Results(const Ids& campaigns) {
  return {{"SELECT results.*" + OfCampaigns(campaigns, "results") +
               "ORDER BY chosen.position, length(run_id), run_id",
           campaigns}};
}

RowQuery<ResultRow> FindRun(const std::string& run_id) {
  return {{"SELECT * FROM results WHERE run_id = ?1", {run_id}}};
}

RowQuery<ResultRow> EndedRuns(const std::string& campaign, size_t known) {
  return {
      {"SELECT results.* FROM (SELECT run_id, end_order FROM client_cases "
       "CROSS JOIN client_runs USING (case_id) WHERE campaign_id = ?1 AND end_order NOTNULL "
       "ORDER BY end_order LIMIT -1 OFFSET CAST(?2 AS INTEGER)) "
       "CROSS JOIN results USING (run_id) ORDER BY end_order",
       {campaign, std::to_string(known)}}};
}

Query Warnings(const Ids& campaigns) {
  return {"SELECT DISTINCT warnings" + OfCampaigns(campaigns, "results") + "WHERE warnings NOTNULL",
          campaigns};
}

RowQuery<LogRow> Logs(const std::string& run_id) {
  return {{"SELECT rank, line FROM logs WHERE run_id = ?1 ORDER BY rank, sequence", {run_id}}};
}

Query DataNotes(const std::string& run_id) {
  return {
      "SELECT line FROM results CROSS JOIN logs USING (run_id) "
      "WHERE run_id = ?1 AND data <> 'synthetic' AND line LIKE 'data: %'",
      {run_id}};
}

RowQuery<AgentRow> Agents(bool all) {
  return {{Concat("SELECT nodes.*, lacks_worker FROM nodes JOIN client_agents USING (incarnation) ",
                  all ? "ORDER BY agent, joined_at" : "WHERE is_current ORDER BY agent")}};
}

RowQuery<HelloRow> Hellos() {
  return {
      {"SELECT hello, hardware, site, state FROM nodes JOIN client_agents USING (incarnation) "
       "ORDER BY joined_at DESC"}};
}

Words FirstColumn(const Table& answer) {
  Words texts;
  texts.reserve(answer.rows.size());
  for (const Row& row : answer.rows) texts.push_back(TextOf(row.front()));
  return texts;
}

}  // namespace trainbench::store
