#include "coordinator/store/evidence.h"

#include "common/base/text.h"

namespace trainbench::store {
namespace {

// The good runs `r` of the cases `c` of the chosen campaigns.
std::string GoodRunsOf(const Ids& campaigns, CaseRange range = {}) {
  return OfCampaigns(campaigns, "stored_cases AS c") +
         "CROSS JOIN stored_runs AS r ON r.case_id = c.case_id AND r.state = 'succeeded' " +
         Concat("AND c.number BETWEEN ", range.first, " AND ", range.last, " ");
}

// Each rank `k` of `r`, with its agent `a`.
constexpr const char* kRanks =
    " CROSS JOIN stored_ranks AS k ON k.run = r.id "
    "CROSS JOIN stored_agents AS a ON a.incarnation = k.incarnation ";

// `rows` has `run` and elapsed_s.
Query Thinned(const Ids& runs, const std::string& rows) {
  const std::string marks = Join(Ids(runs.size(), "?"), ", ");
  return {"WITH chosen AS (SELECT id AS run, run_id FROM stored_runs WHERE run_id IN (" + marks +
              ")) SELECT * FROM (SELECT *, row_number() OVER (PARTITION BY run ORDER BY elapsed_s) "
              "AS place, count(*) OVER (PARTITION BY run) AS total FROM (" +
              rows + ")) WHERE (total - place) % (total / 300 + 1) = 0 ORDER BY run, place",
          runs};
}

}  // namespace

Query CaseFacts(const Ids& campaigns) {
  const std::string of_case = " FROM stored_runs WHERE case_id = cases.case_id)";
  const std::string of_job =
      " FROM stored_cases AS c JOIN stored_campaigns AS p USING (campaign_id), "
      "json_each(p.request, '$.jobs') WHERE c.case_id = cases.case_id "
      "AND value ->> '$.id' = c.target ->> '$.job_id')";
  return {
      "SELECT cases.*, (SELECT max(param_count)" + of_case +
          " AS param_count, (SELECT max(flops_per_sample)" + of_case +
          " AS flops_per_sample, (SELECT nullif(value ->> '$.gpu_type', 'any')" + of_job +
          " AS gpu_type, (SELECT value ->> '$.exclude'" + of_job +
          " AS excluded_nodes, coalesce((SELECT ((hello ->> '$.node.hardware_threads') + "
          "coalesce(json_array_length(hello, '$.node.sibling_cpus'), 0) - 1) / "
          "(hello ->> '$.node.cores') + 1 FROM stored_runs AS r" +
          kRanks +
          "WHERE r.case_id = cases.case_id ORDER BY r.id DESC LIMIT 1), 1) AS threads_per_core" +
          OfCampaigns(campaigns, "cases") + "ORDER BY chosen.position, number",
      campaigns};
}

namespace {

Query GoodRunsWith(const std::string& columns, const Ids& campaigns, CaseRange range = {}) {
  // NVML's bits for slowdowns by heat and by the hardware; the power cap is none.
  const std::string is_throttled = "gpu_throttle_reasons & 0xE8 <> 0";
  const std::string readings =
      " FROM stored_telemetry AS t WHERE t.run = r.id AND t.phase = 'measure' ";
  const std::string worst = readings +
                            "AND gpu_throttle_reasons IS NOT NULL GROUP BY rank ORDER BY avg(" +
                            is_throttled + ") DESC LIMIT 1)";
  return {
      "SELECT " + columns +
          ", coalesce(r.samples, r.steps) / r.train_s AS rate, r.round, "
          "c.precision AS requested_precision, "
          "(SELECT c.campaign_id || c.target FROM stored_campaigns "
          "WHERE campaign_id = c.campaign_id AND request ->> '$.auto_repeat') AS pairing, "
          "(SELECT started ->> '$.optimisations' FROM stored_ranks WHERE run = r.id AND rank = 0) "
          "AS optimisations, "
          "(SELECT max(value) FROM stored_metrics WHERE run = r.id AND name = 'other_load') "
          "AS other_load, (SELECT avg(" +
          is_throttled + ")" + worst + " AS throttled, (SELECT max(gpu_throttle_reasons & 0xE8)" +
          worst +
          " AS throttle_reasons, (SELECT node FROM stored_ranks JOIN stored_agents "
          "USING (incarnation) WHERE run = r.id AND rank = (SELECT rank" +
          worst + ") AS throttled_node" + GoodRunsOf(campaigns, range) +
          "CROSS JOIN results ON results.run_id = r.run_id ORDER BY r.id",
      campaigns};
}

}  // namespace

Query GoodRuns(const Ids& campaigns, CaseRange range) {
  return GoodRunsWith("results.*", campaigns, range);
}

Query RunCosts(const Ids& campaigns) {
  return {
      "SELECT r.case_id, c.device, r.samples, r.setup_s, r.warmup_s, r.peak_ram_bytes, "
      "r.gpu_energy_j, r.cpu_energy_j, results.shared" +
          GoodRunsOf(campaigns) + "CROSS JOIN results ON results.run_id = r.run_id",
      campaigns};
}

Query RunRates(const Ids& campaigns) {
  return GoodRunsWith(
      "r.run_id, r.case_id, r.reason, r.train_s, results.samples_per_s, results.node", campaigns);
}

Query RankFigures(const Ids& campaigns, CaseRange range) {
  const std::string ranks = GoodRunsOf(campaigns, range) + kRanks;
  return {
      "SELECT r.run_id, k.rank, a.node, m.name, m.value" + ranks +
          "CROSS JOIN stored_metrics AS m ON m.run = r.id AND m.rank = k.rank "
          "WHERE m.value IS NOT NULL AND (m.name GLOB 'phase_*' OR m.name IN ('cudnn_share', "
          "'traffic_per_step', 'exposed_communication', 'compute_step_s', 'host_step_s')) UNION "
          "ALL "
          "SELECT r.run_id, k.rank, a.node, 'input_wait', (SELECT sum(input_wait_s) / sum(seconds) "
          "FROM stored_windows WHERE run = r.id AND rank = k.rank)" +
          ranks,
      campaigns};
}

Query Ceilings() {
  return {
      "SELECT c.workload, coalesce(c.precision, '') AS requested_precision, c.device, c.threads, "
      "coalesce(c.spec ->> '$.smt', 0) AS smt, a.site, a.node, a.hello ->> '$.node.cpu_model' AS "
      "cpu_model, k.device_name, k.device_uuid, "
      "avg(m.value) AS value" +
      GoodRunsOf({}) + kRanks +
      "CROSS JOIN stored_metrics AS m ON m.run = r.id AND m.rank = k.rank AND m.name = 'ceiling' "
      "WHERE c.workload IN ('matmul', 'memory') GROUP BY c.case_id, k.rank, a.node ORDER BY "
      "max(r.id)"};
}

Query Readings() {
  return {
      "SELECT c.campaign_id, c.workload AS test, a.hardware, "
      "CASE c.workload WHEN 'allreduce' THEN a.node || '+' || (SELECT node FROM stored_ranks "
      "JOIN stored_agents USING (incarnation) WHERE run = r.id AND rank = 1) ELSE a.node END AS "
      "node, "
      "c.device, CASE WHEN c.workload <> 'allreduce' THEN k.device_uuid END AS device_uuid, "
      "k.device_name, c.threads, m.value" +
      GoodRunsOf({}) + kRanks +
      "CROSS JOIN stored_metrics AS m ON m.run = r.id AND m.rank = k.rank "
      "WHERE a.site IS NULL AND m.value > 0 AND coalesce(c.precision, 'fp32') = 'fp32' AND CASE "
      "WHEN c.workload IN ('matmul', 'memory', 'transfer') THEN m.name = 'ceiling' "
      "WHEN c.workload = 'allreduce' THEN m.name = 'busbw/16777216' AND c.node_count = 2 "
      "AND c.ranks = 2 AND k.rank = 0 END ORDER BY r.id, k.rank"};
}

Query Environments(const Ids& campaigns) {
  return {
      "WITH used AS (SELECT DISTINCT a.hardware, c.engine, c.device, a.hello, "
      "k.started ->> '$.framework_version' AS framework, "
      "k.started -> '$.environment' AS environment" +
          GoodRunsOf(campaigns) + kRanks +
          ") SELECT * FROM (SELECT hardware, key AS name, value FROM used, json_each(json_object("
          "'trainbench', hello ->> '$.version', 'kernel', hello ->> '$.node.kernel', "
          "'exclusive', hello ->> '$.allocation.exclusive', "
          "'driver', hello ->> '$.node.driver_version', "
          "coalesce(engine, 'script'), framework)) "
          "UNION SELECT hardware, key, value FROM used, json_each(environment) "
          "WHERE key NOT IN ('threads', 'matrix_size', 'array_bytes')) "
          "WHERE value IS NOT NULL ORDER BY 1, 2, 3",
      campaigns};
}

Query Requests(const Ids& campaigns) {
  return {"SELECT campaigns.*" + OfCampaigns(campaigns, "campaigns") + "ORDER BY chosen.position",
          campaigns};
}

Query Studies(const Ids& campaigns) {
  return {"SELECT campaign_id, request ->> '$.study' AS study, request ->> '$.quick' AS quick" +
              OfCampaigns(campaigns, "campaigns") +
              "WHERE study IS NOT NULL ORDER BY chosen.position",
          campaigns};
}

Query NamedAgents(const std::string& campaign) {
  return {
      "SELECT DISTINCT value AS agent FROM stored_cases, json_each(target, '$.agent_names') WHERE "
      "campaign_id = ?1",
      {campaign}};
}

Query FindCase(const std::string& case_id) {
  return {"SELECT campaign_id, spec, target FROM stored_cases WHERE case_id = ?1", {case_id}};
}

Query LatestWith(const std::string& workload) {
  return {
      "SELECT campaign_id, count(*) OVER () AS campaigns FROM stored_campaigns AS p WHERE EXISTS "
      "(SELECT * FROM stored_cases WHERE campaign_id = p.campaign_id AND workload = ?1 "
      "AND samples_per_s > 0) ORDER BY p.rowid DESC LIMIT 1",
      {workload}};
}

Query LossCurves(const Ids& runs) {
  return Thinned(
      runs,
      "SELECT run, run_id, sum(seconds) OVER (PARTITION BY run ORDER BY number) AS elapsed_s, "
      "loss FROM chosen CROSS JOIN stored_windows USING (run) WHERE rank = 0");
}

Query AccuracyCurves(const Ids& runs) {
  return Thinned(runs,
                 "SELECT run, run_id, elapsed_s, train_accuracy, test_accuracy "
                 "FROM chosen CROSS JOIN stored_epochs USING (run)");
}

Query TelemetryCurves(const Ids& runs) {
  return Thinned(
      runs,
      "SELECT *, sum(cpu_power_w * seconds) OVER so_far AS cpu_energy_j, "
      "sum(gpu_power_w * seconds) OVER so_far AS gpu_energy_j FROM "
      "(SELECT *, elapsed_s - lag(elapsed_s, 1, 0) OVER (PARTITION BY run ORDER BY sequence) "
      "AS seconds FROM chosen CROSS JOIN stored_telemetry USING (run) WHERE rank = 0) "
      "WINDOW so_far AS (PARTITION BY run ORDER BY sequence)");
}

}  // namespace trainbench::store
