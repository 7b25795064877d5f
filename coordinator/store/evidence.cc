#include "coordinator/store/evidence.h"

#include <map>

namespace trainbench::store {
namespace {

std::string Within(CaseRange range) {
  return Concat("WHERE number BETWEEN ", range.first, " AND ", range.last);
}

// Returns a query for the run_id, elapsed_s and value of the runs that are `chosen`.
std::string PointsOf(Quantity quantity) {
  const auto from = [](const std::string& value, const std::string& rows) {
    return "SELECT run_id, elapsed_s, " + value + " AS value FROM " + rows;
  };
  const std::string so_far = " OVER (PARTITION BY run_id ORDER BY elapsed_s)";
  const std::string epochs = "epochs WHERE run_id IN chosen";
  const std::string telemetry = "(SELECT *, elapsed_s - lag(elapsed_s, 1, 0)" + so_far +
                                " AS seconds FROM telemetry WHERE run_id IN chosen AND rank = 0)";
  const std::string windows =
      "(SELECT *, sum(seconds) OVER (PARTITION BY run_id ORDER BY number) AS elapsed_s "
      "FROM windows WHERE run_id IN chosen AND rank = 0)";
  const std::map<Quantity, std::string> points = {
      {Quantity::kLoss, from("loss", windows)},
      {Quantity::kTrainAccuracy, from("train_accuracy", epochs)},
      {Quantity::kTestAccuracy, from("test_accuracy", epochs)},
      {Quantity::kCpuUse, from("cpu_util", telemetry)},
      {Quantity::kGpuUse, from("gpu_util", telemetry)},
      {Quantity::kHostMemory, from("ram_bytes", telemetry)},
      {Quantity::kGpuMemory, from("gpu_memory_bytes", telemetry)},
      {Quantity::kCpuEnergy, from("sum(cpu_power_w * seconds)" + so_far, telemetry)},
      {Quantity::kGpuEnergy, from("sum(gpu_power_w * seconds)" + so_far, telemetry)}};
  return points.at(quantity);
}

RowQuery<RunMetricRow> RunMetrics(const Ids& campaigns, CaseRange range, const char* condition) {
  return {{Concat("SELECT run_id, name, unit, value", OfCampaigns(campaigns, "client_good_ranks"),
                  "CROSS JOIN client_metrics USING (run, rank) ", Within(range),
                  " AND rank = 0 AND value NOTNULL AND (", condition, ")"),
           campaigns}};
}

}  // namespace

RowQuery<RunRow> GoodRuns(const Ids& campaigns, CaseRange range) {
  return {{Concat("SELECT ", RunRow::kColumns,
                  " FROM (SELECT *, throttling ->> '$.share' AS throttled, throttling ->> "
                  "'$.reasons' AS throttle_reasons, throttling ->> '$.node' AS throttled_node",
                  OfCampaigns(campaigns, "client_good_runs"), Within(range), ") ORDER BY run"),
           campaigns}};
}

RowQuery<RankRow> RankFigures(const Ids& campaigns, CaseRange range) {
  // The fields after these are metrics of the same name.
  std::string columns = "run_id, node, rank, input_wait";
  for (const std::string& name : Split(RankRow::kColumns + columns.size() + 1, ',')) {
    columns += Concat(", (SELECT value FROM client_metrics WHERE run = k.run AND rank = k.rank ",
                      "AND name = '", Trim(name), "') AS ", name);
  }
  return {{"SELECT " + columns + OfCampaigns(campaigns, "client_good_ranks AS k") + Within(range),
           campaigns}};
}

RowQuery<RunMetricRow> StepDetails(const Ids& campaigns, CaseRange range) {
  return RunMetrics(campaigns, range, "name GLOB 'operator:*' OR name GLOB 'wait:*'");
}

RowQuery<RunMetricRow> Overheads(const Ids& campaigns) {
  return RunMetrics(campaigns, {},
                    "name IN ('startup_s', 'validation_s', 'checkpoint_s', 'between_epochs_s') "
                    "OR name GLOB '*_period_steps'");
}

RowQuery<MetricRow> CaseMetrics(const Ids& campaigns) {
  return {{"SELECT case_id, name, avg(value) AS value, count(*) > count(value) AS is_partial" +
               OfCampaigns(campaigns, "client_cases") +
               "CROSS JOIN client_runs USING (case_id) CROSS JOIN client_metrics USING (run) "
               "WHERE state = 'succeeded' AND reason IS NOT 'unsteady' AND rank = 0 "
               "AND (name IN ('exposed_communication', "
               "'latency_p50', 'latency_p99', 'time_to_accuracy', 'epoch_samples', "
               "'read_bytes_per_s', 'small_writes_per_s', 'small_reads_per_s') "
               "OR name GLOB '*/[0-9]*') GROUP BY case_id, name",
           campaigns}};
}

RowQuery<EnvironmentRow> Environments(const Ids& campaigns) {
  return {
      {"WITH used AS (SELECT DISTINCT hardware, engine, hello, started ->> "
       "'$.framework_version' AS framework, started -> '$.environment' AS environment" +
           OfCampaigns(campaigns, "client_good_ranks") +
           ") SELECT * FROM (SELECT hardware, key AS name, value FROM used, "
           "json_each(json_object('trainbench', hello ->> '$.version', "
           "'kernel', hello ->> '$.node.kernel', 'driver', hello ->> '$.node.driver_version', "
           "'exclusive', hello ->> '$.allocation.exclusive', "
           "coalesce(engine, 'script'), framework)) "
           // A run's environment has what has changed since its agent started.
           "UNION SELECT hardware, key, value FROM used, json_each(hello, '$.node.firmware') "
           "WHERE environment -> key IS NULL "
           "UNION SELECT hardware, key, value FROM used, json_each(environment) "
           "WHERE key NOT IN ('threads', 'matrix_size', 'array_bytes')) "
           "WHERE value IS NOT NULL ORDER BY 1, 2, 3",
       campaigns}};
}

RowQuery<CeilingRow> Ceilings() {
  return {
      {"SELECT site, node, cpu_model, device_name, device_uuid, ceiling, device, "
       "requested_precision, smt, threads, avg(value) AS value, (SELECT spec ->> "
       "'$.length.seconds' FROM client_cases WHERE case_id = k.case_id) AS seconds "
       "FROM client_good_ranks AS k CROSS JOIN client_metrics USING (run, rank) "
       "WHERE workload IN ('matmul', 'memory') AND ceiling NOTNULL AND name = 'ceiling' "
       "GROUP BY case_id, rank, node ORDER BY max(run)"}};
}

RowQuery<PointRow> Curves(const Ids& runs, Quantity quantity) {
  return {{"WITH chosen AS (SELECT run_id FROM client_runs WHERE run_id IN (" +
               Join(Ids(runs.size(), "?"), ", ") +
               ")) SELECT * FROM (SELECT *, row_number() OVER (PARTITION BY run_id ORDER BY "
               "elapsed_s) AS place, count(*) OVER (PARTITION BY run_id) AS total FROM (" +
               PointsOf(quantity) +
               ")) WHERE (total - place) % (total / 300 + 1) = 0 ORDER BY run_id, place",
           runs}};
}

}  // namespace trainbench::store
