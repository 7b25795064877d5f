-- Made anew after every migration. They must work in SQLite 3.40 without custom functions.

-- The work of each case. One that never started counts as the work of its campaign's other cases.
CREATE VIEW client_works AS
SELECT
  c.case_id, coalesce(started.started_work_hash, c.work_hash) AS work_hash, started.modules_hash
FROM stored_cases AS c
LEFT JOIN stored_cases AS started ON started.rowid = iif(
  c.started_work_hash NOTNULL OR c.succeeded > 0, c.rowid,
  (SELECT min(rowid) FROM stored_cases
   WHERE campaign_id = c.campaign_id AND work_hash = c.work_hash AND modules_hash IS NOT NULL));

CREATE VIEW results AS
SELECT
  r.run_id, c.campaign_id, p.name AS campaign_name, c.case_id, r.repeat, r.state, r.reason,
  r.detail, r.warnings, r.started_at,
  c.workload,
  iif(k.started ISNULL AND r.work_hash = c.work_hash,
      (SELECT work_hash FROM client_works WHERE case_id = c.case_id), r.work_hash) AS work_hash,
  c.data, c.task, c.engine, c.tuning,
  coalesce(r.precision, c.precision) AS precision, c.seed, c.settings, r.param_count,
  r.flops_per_sample,
  p.site, a.node,
  coalesce(a.hello ->> '$.allocation.partition', c.target ->> '$.partition') AS partition,
  a.hello ->> '$.allocation.exclusive' AS exclusive, a.hardware,
  a.hello ->> '$.node.cpu_model' AS cpu_model, c.device, k.device_name, k.device_uuid,
  a.hello ->> '$.node.driver_version' AS driver_version,
  k.started ->> '$.framework_version' AS framework_version,
  c.threads, c.node_count, c.ranks, c.backend,
  (coalesce(r.global_batch, c.global_batch) - 1)
    / (max(1, c.ranks / c.tensor_parallel) * c.accumulate) + 1 AS batch_per_rank,
  coalesce(r.global_batch, c.global_batch) AS global_batch,
  r.steps, r.samples, r.train_s, r.samples / r.train_s AS samples_per_s, r.setup_s, r.warmup_s,
  r.test_s,
  r.train_loss, r.train_accuracy, r.test_loss, r.test_accuracy, r.weights_checksum,
  r.cpu_util, r.gpu_util, r.peak_ram_bytes, r.peak_device_bytes, r.gpu_energy_j, r.cpu_energy_j,
  coalesce(c.spec ->> '$.smt', 0) AS smt,
  coalesce(a.hello ->> '$.allocation.cluster', c.target ->> '$.cluster') AS cluster,
  a.hello ->> '$.allocation.constraint' AS node_constraint,
  coalesce(
    nullif(a.hello ->> '$.allocation.exclusive' = 0, 0),
    (SELECT max(value) > 0 FROM stored_metrics WHERE run = r.id AND name = 'node_shared'),
    NOT a.hello ->> '$.allocation.exclusive') AS shared,
  k.started ->> '$.environment.network' AS network,
  r.tokens / r.train_s AS tokens_per_s, 1.0 * r.tokens / r.samples AS sequence_length,
  r.modules_hash, c.accumulate, c.recompute, c.shard, c.tensor_parallel,
  r.tokens / r.train_s / c.ranks AS tokens_per_s_per_device,
  -- A share above 1 shows only that the count or the peak is wrong.
  iif(r.samples / r.train_s * r.unmasked_flops_per_sample <= r.peak_flops_per_s,
      r.samples / r.train_s * r.unmasked_flops_per_sample / r.peak_flops_per_s, NULL) AS mfu,
  iif(r.samples / r.train_s * r.flops_per_sample <= r.peak_flops_per_s,
      r.samples / r.train_s * r.flops_per_sample / r.peak_flops_per_s, NULL) AS mfu_full_attention,
  r.unmasked_flops_per_sample, r.peak_flops_per_s,
  iif(r.peak_flops_per_s NOTNULL, r.peak_source, NULL) AS peak_source,
  CASE
    WHEN r.state <> 'succeeded' OR c.task ISNULL THEN NULL
    WHEN r.flops_per_sample ISNULL THEN coalesce(
      (SELECT missing_reason FROM stored_metrics
       WHERE run = r.id AND rank = 0 AND name = 'flops_per_sample'),
      iif(c.engine ISNULL, 'only the FLOPs of PyTorch scripts are counted',
          'the engine skips a part of the model''s FLOPs'))
    WHEN r.peak_flops_per_s ISNULL THEN coalesce(r.peak_source, 'an earlier release made the run')
    WHEN r.unmasked_flops_per_sample ISNULL THEN
      (SELECT missing_reason FROM stored_metrics
       WHERE run = r.id AND rank = 0 AND name = 'unmasked_flops_per_sample')
    WHEN r.samples / r.train_s * r.unmasked_flops_per_sample > r.peak_flops_per_s THEN
      'its counted FLOP/s exceed the peak, so it does less work than is counted, or the peak is too low'
    WHEN r.samples / r.train_s * r.flops_per_sample > r.peak_flops_per_s THEN
      'with the attention that its mask hides, its FLOP/s would exceed the peak'
  END AS mfu_missing_reason
FROM stored_runs AS r
JOIN stored_cases AS c USING (case_id)
JOIN stored_campaigns AS p ON p.campaign_id = c.campaign_id
LEFT JOIN stored_ranks AS k ON k.run = r.id AND k.rank = 0
LEFT JOIN stored_agents AS a ON a.incarnation = k.incarnation;

-- Its state is that of its last attempt; its settings are those of its last good run, if any.
-- Unsteady runs have no part in its speed.
CREATE VIEW cases AS
SELECT
  c.case_id, c.campaign_id, shown.campaign_name, c.number,
  CASE WHEN c.closed OR last.state <> 'succeeded' THEN last.state
       WHEN p.state = 'cancelled' THEN 'cancelled' ELSE 'running' END AS state,
  last.reason, last.detail,
  c.workload, w.work_hash, c.data, c.data_limit, c.task, c.engine, c.tuning, shown.precision,
  c.precision AS requested_precision, c.seed, c.settings, c.length, c.no_graph, shown.site,
  coalesce(
    (SELECT group_concat(DISTINCT a.node)
     FROM stored_runs AS r JOIN stored_seats AS s ON s.run = r.id
     JOIN stored_agents AS a USING (incarnation)
     WHERE r.case_id = c.case_id AND r.state = 'succeeded'),
    shown.node) AS node,
  shown.partition, shown.hardware, c.device, shown.device_name, shown.driver_version,
  shown.framework_version, c.threads, c.node_count, c.ranks, c.backend, shown.batch_per_rank,
  shown.global_batch, c.succeeded - c.unsteady_runs AS runs, c.samples_per_s, c.samples_per_s_low,
  c.samples_per_s_high, c.log_deviation,
  (SELECT avg(train_s) FROM stored_runs WHERE case_id = c.case_id AND reason IS NOT 'unsteady')
    AS train_s,
  (SELECT avg(test_s) FROM stored_runs WHERE case_id = c.case_id) AS test_s,
  (SELECT avg(test_loss) FROM stored_runs WHERE case_id = c.case_id) AS test_loss,
  (SELECT avg(test_accuracy) FROM stored_runs WHERE case_id = c.case_id) AS test_accuracy,
  shown.smt, shown.cluster, shown.node_constraint,
  (SELECT min(exclusive) FROM results WHERE case_id = c.case_id AND state = 'succeeded')
    AS exclusive,
  (SELECT max(shared) FROM results WHERE case_id = c.case_id AND state = 'succeeded') AS shared,
  shown.network, c.unsteady_runs, c.samples_per_s * c.sequence_length AS tokens_per_s,
  c.sequence_length,
  (SELECT max(peak_ram_bytes) FROM stored_runs WHERE case_id = c.case_id) AS peak_ram_bytes,
  (SELECT max(peak_device_bytes) FROM stored_runs WHERE case_id = c.case_id) AS peak_device_bytes,
  w.modules_hash, c.accumulate, c.recompute, c.shard, c.tensor_parallel,
  c.samples_per_s * c.sequence_length / c.ranks AS tokens_per_s_per_device,
  iif(c.samples_per_s * c.mean_unmasked_flops_per_sample <= c.peak_flops_per_s,
      c.samples_per_s * c.mean_unmasked_flops_per_sample / c.peak_flops_per_s, NULL) AS mfu,
  iif(c.samples_per_s * c.mean_flops_per_sample <= c.peak_flops_per_s,
      c.samples_per_s * c.mean_flops_per_sample / c.peak_flops_per_s, NULL) AS mfu_full_attention,
  c.peak_flops_per_s, c.peak_source,
  iif(c.samples_per_s * max(c.mean_flops_per_sample, c.mean_unmasked_flops_per_sample)
      <= c.peak_flops_per_s, NULL, shown.mfu_missing_reason) AS mfu_missing_reason
FROM stored_cases AS c
JOIN client_works AS w ON w.case_id = c.case_id
JOIN stored_campaigns AS p ON p.campaign_id = c.campaign_id
JOIN stored_runs AS last ON last.id = (SELECT max(id) FROM stored_runs WHERE case_id = c.case_id)
JOIN results AS shown ON shown.run_id = coalesce(
  (SELECT run_id FROM stored_runs WHERE case_id = c.case_id AND state = 'succeeded'
   ORDER BY id DESC LIMIT 1),
  last.run_id);

CREATE VIEW scripts AS
SELECT
  case_id, campaign_id, spec ->> '$.script.path' AS path,
  spec ->> '$.script.directory' AS directory,
  coalesce(spec ->> '$.script.arguments', '[]') AS arguments, spec ->> '$.python' AS python,
  spec ->> '$.script.content_hash' AS content_hash, spec ->> '$.script.git_commit' AS git_commit,
  spec ->> '$.script.git_dirty' AS git_dirty, spec ->> '$.script.module' AS module, modules_hash
FROM stored_cases WHERE spec -> '$.script' IS NOT NULL;

CREATE VIEW campaigns AS
SELECT
  campaign_id, name, site, state, submitted_at, request,
  request ->> '$.submitted_by' AS submitted_by
FROM stored_campaigns;

CREATE VIEW jobs AS
SELECT
  campaign_id, job_id, partition, gpu_type, nodes,
  CASE WHEN ended THEN 'ended' WHEN arrived THEN 'arrived' ELSE 'pending' END AS state, detail,
  asked ->> '$.cluster' AS cluster, asked ->> '$.constraint' AS node_constraint,
  asked ->> '$.gpus' AS gpus
FROM (
  SELECT j.*, (
    SELECT value FROM stored_campaigns AS p, json_each(p.request, '$.jobs')
    WHERE p.campaign_id = j.campaign_id AND value ->> '$.id' = j.job_id) AS asked
  FROM stored_jobs AS j);

CREATE VIEW nodes AS
SELECT
  incarnation, name AS agent, node, site, state, joined_at, hello ->> '$.node.host' AS host,
  hardware, hello ->> '$.node.cpu_model' AS cpu_model,
  coalesce(hello ->> '$.node.cores', json_array_length(hello, '$.node.cpus')) AS cores,
  CAST(hello ->> '$.node.memory_bytes' AS INTEGER) AS memory_bytes,
  coalesce(json_array_length(hello, '$.node.gpus'), 0) AS gpu_count,
  hello ->> '$.node.gpus[0].name' AS gpu_model,
  hello ->> '$.node.driver_version' AS driver_version, hello ->> '$.node.kernel' AS kernel,
  hello ->> '$.version' AS version, hello ->> '$.worker.framework_version' AS framework_version,
  hello ->> '$.allocation.job_id' AS job_id, hello ->> '$.allocation.partition' AS partition,
  hello ->> '$.allocation.exclusive' AS exclusive, hello ->> '$.tags' AS tags,
  (SELECT group_concat(key || ' ' || value, ', ')
   FROM (SELECT key, value FROM json_each(hello, '$.frameworks') ORDER BY key)) AS frameworks,
  hello ->> '$.script_directories' AS script_directories,
  coalesce(
    'the worker does not start: ' || (hello ->> '$.worker_problem'),
    'its GPU cannot be used: ' || (hello ->> '$.node.gpu_problem'),
    CASE WHEN hello -> '$.node.gpus' IS NOT NULL
         THEN 'its GPU cannot be used: ' || (hello ->> '$.worker.cuda_problem') END) AS problem,
  (SELECT r.run_id FROM stored_seats AS s JOIN stored_runs AS r ON r.id = s.run
   WHERE s.incarnation = a.incarnation AND s.released = 0) AS run_id,
  hello ->> '$.node.hardware_threads' AS hardware_threads,
  hello ->> '$.node.cpu_quota' AS cpu_quota, hello ->> '$.allocation.cluster' AS cluster,
  hello ->> '$.allocation.gpus' AS allocated_gpus
FROM stored_agents AS a;

CREATE VIEW ranks AS
SELECT
  r.run_id, k.rank, a.node, k.incarnation, k.phase, k.cpus, k.device_name, k.device_uuid,
  r.data_fingerprint, k.started ->> '$.optimisations' AS optimisations,
  k.started ->> '$.environment' AS environment,
  CAST(k.ended ->> '$.finished.samples' AS INTEGER) AS samples,
  k.ended ->> '$.finished.train_s' AS train_s, k.ended ->> '$.failure.reason' AS reason,
  k.ended ->> '$.failure.detail' AS detail,
  iif(k.ended -> '$.finished' ISNULL, NULL, CAST(coalesce(
    k.ended ->> '$.usage.peak_ram_bytes', k.ended ->> '$.finished.peak_ram_bytes') AS INTEGER))
    AS peak_ram_bytes,
  CAST(k.ended ->> '$.finished.peak_device_bytes' AS INTEGER) AS peak_device_bytes,
  (SELECT CAST(value AS INTEGER) FROM stored_metrics
   WHERE run = k.run AND rank = k.rank AND name = 'state_bytes') AS state_bytes
FROM stored_ranks AS k
JOIN stored_runs AS r ON r.id = k.run
JOIN stored_agents AS a USING (incarnation);

CREATE VIEW metrics AS
SELECT run_id, rank, name, value, unit, missing_reason
FROM stored_metrics JOIN stored_runs ON id = run;

CREATE VIEW windows AS
SELECT run_id, rank, number, w.steps, w.samples, seconds, loss, input_wait_s
FROM stored_windows AS w JOIN stored_runs ON id = run;

CREATE VIEW epochs AS
SELECT run_id, epoch, elapsed_s, e.train_loss, e.train_accuracy, e.test_loss, e.test_accuracy
FROM stored_epochs AS e JOIN stored_runs ON id = run;

CREATE VIEW telemetry AS
SELECT
  run_id, rank, elapsed_s, phase, t.cpu_util, ram_bytes, cpu_power_w, t.gpu_util,
  gpu_memory_bytes, gpu_power_w, gpu_clock_mhz, gpu_temperature_c, gpu_throttle_reasons
FROM stored_telemetry AS t JOIN stored_runs ON id = run;

CREATE VIEW logs AS
SELECT run_id, rank, sequence, line FROM stored_logs JOIN stored_runs ON id = run;

CREATE VIEW predictions AS
SELECT
  campaign_id, request ->> '$.plan.workload' AS workload, value ->> '$.place' AS place,
  value ->> '$.verdict' AS verdict, value ->> '$.hardware' AS hardware,
  value ->> '$.partition' AS partition, value ->> '$.device' AS device,
  value ->> '$.engine' AS engine, value ->> '$.tuning' AS tuning,
  value ->> '$.precision' AS precision, value ->> '$.shard' AS shard,
  value ->> '$.tensor_parallel' AS tensor_parallel,
  coalesce(value ->> '$.recompute', 0) AS recompute, value ->> '$.nodes' AS nodes,
  value ->> '$.ranks_per_node' AS ranks_per_node, value ->> '$.threads' AS threads,
  value ->> '$.batch' AS batch, value ->> '$.accumulate' AS accumulate,
  value ->> '$.global_batch' AS global_batch, coalesce(value ->> '$.fits', 0) AS fits,
  value ->> '$.peak_bytes' AS peak_bytes, value ->> '$.step_s.value' AS step_s,
  value ->> '$.step_s.low' AS step_s_low, value ->> '$.step_s.high' AS step_s_high,
  value ->> '$.time_s.value' AS time_s, value ->> '$.extrapolated' AS extrapolated,
  value ->> '$.measured_step_s' AS measured_step_s,
  value ->> '$.measured_peak_bytes' AS measured_peak_bytes,
  value ->> '$.checkpoint_s' AS checkpoint_s
FROM stored_campaigns, json_each(request, '$.plan.predictions');

CREATE VIEW health AS
SELECT
  campaign_id, name AS campaign_name, site, submitted_at AS checked_at, d.value ->> '$.node' AS node,
  d.value ->> '$.hardware' AS hardware, d.value ->> '$.test' AS test,
  d.value ->> '$.device' AS device, d.value ->> '$.device_uuid' AS device_uuid,
  d.value ->> '$.serial' AS serial, d.value ->> '$.verdict' AS verdict,
  d.value ->> '$.value' AS value, d.value ->> '$.low' AS value_low,
  d.value ->> '$.high' AS value_high, d.value ->> '$.reference' AS reference,
  d.value ->> '$.unit' AS unit, d.value ->> '$.against' AS against,
  d.value ->> '$.clause' AS clause, d.value ->> '$.detail' AS detail
FROM stored_campaigns, json_each(request, '$.check.diagnoses') AS d;

CREATE VIEW node_health AS
SELECT
  campaign_id, name AS campaign_name, site, submitted_at AS checked_at, value ->> '$.node' AS node,
  value ->> '$.hardware' AS hardware, value ->> '$.serial' AS serial, value ->> '$.state' AS state,
  value ->> '$.reason' AS reason
FROM stored_campaigns, json_each(request, '$.check.nodes');

CREATE VIEW inspections AS
SELECT
  r.run_id, k.rank, a.node, i.value ->> '$.test' AS test, i.value ->> '$.device' AS device,
  i.value ->> '$.verdict' AS verdict, i.value ->> '$.value' AS value,
  i.value ->> '$.reference' AS reference, i.value ->> '$.unit' AS unit,
  i.value ->> '$.detail' AS detail
FROM stored_runs AS r
JOIN stored_ranks AS k ON k.run = r.id
JOIN stored_agents AS a USING (incarnation), json_each(k.ended, '$.inspections') AS i;

-- These two serve the client's questions about Slurm jobs.
CREATE VIEW client_job_agents AS
SELECT
  incarnation, hello ->> '$.command_id' AS command_id,
  hello ->> '$.worker_problem' IS NULL AND (hello ->> '$.node.gpu_problem' IS NOT NULL OR
    hello -> '$.node.gpus' IS NOT NULL AND hello ->> '$.worker.cuda_problem' IS NOT NULL)
    AS has_gpu_problem
FROM stored_agents;

CREATE VIEW client_job_cases AS
SELECT
  c.campaign_id, c.device, c.succeeded AS runs, c.target ->> '$.job_id' AS target_job_id,
  s.incarnation
FROM stored_cases AS c
CROSS JOIN stored_runs AS r USING (case_id)
CROSS JOIN stored_seats AS s ON s.run = r.id;

-- trainbench's own commands read the views below, also through a coordinator of a later release.
-- So a migration may add columns to them, but must keep the ones that they have.

CREATE VIEW client_campaigns AS
SELECT
  rowid AS position, campaign_id, name, state, submitted_at, request,
  request ->> '$.study' AS study, request ->> '$.quick' AS quick
FROM stored_campaigns;

CREATE VIEW client_agents AS
SELECT
  incarnation, hello, hello ->> '$.worker_problem' IS NOT NULL AS lacks_worker,
  state = 'up' OR state <> 'left'
    AND rowid = (SELECT max(rowid) FROM stored_agents WHERE name = a.name AND site IS NULL)
    AS is_current
FROM stored_agents AS a;

-- The settings are as they were asked for, and are named as in the view `cases`.
CREATE VIEW client_cases AS
SELECT
  case_id, campaign_id, spec, target, succeeded, samples_per_s,
  workload, settings, data, data_limit, task, tuning, engine, precision AS requested_precision,
  no_graph, device, threads, coalesce(spec ->> '$.smt', 0) AS smt, node_count, ranks, global_batch,
  length, seed, accumulate, recompute, shard, tensor_parallel,
  iif(spec ->> '$.model.max_batch' OR spec ->> '$.script.max_batch', 'max',
      (global_batch - 1) / (max(1, ranks / tensor_parallel) * accumulate) + 1) AS asked_batch,
  CASE WHEN json_type(spec, '$.model') = 'object' THEN 'model'
       WHEN json_type(spec, '$.script') = 'object' THEN 'script'
       ELSE coalesce(spec ->> '$.ceiling.kind', 'collective') END AS work,
  CASE WHEN spec ->> '$.length.until_accuracy' > 0 THEN 'accuracy'
       WHEN spec ->> '$.length.seconds' > 0 THEN 'time' ELSE 'count' END AS ends_by,
  (SELECT max(param_count) FROM stored_runs WHERE case_id = c.case_id) AS param_count,
  (SELECT max(flops_per_sample) FROM stored_runs WHERE case_id = c.case_id) AS flops_per_sample,
  iif(target ->> '$.job_id' IS NULL, NULL,
      (SELECT value FROM stored_campaigns AS p, json_each(p.request, '$.jobs')
       WHERE p.campaign_id = c.campaign_id AND value ->> '$.id' = target ->> '$.job_id')) AS job,
  coalesce(
    (SELECT ((hello ->> '$.node.hardware_threads')
             + coalesce(json_array_length(hello, '$.node.sibling_cpus'), 0) - 1)
            / (hello ->> '$.node.cores') + 1
     FROM stored_runs AS r CROSS JOIN stored_ranks ON run = r.id
     CROSS JOIN stored_agents USING (incarnation)
     WHERE r.case_id = c.case_id ORDER BY r.id DESC LIMIT 1),
    1) AS threads_per_core,
  spec ->> '$.script.arguments' AS script_arguments,
  coalesce(global_batch, nullif(found_batch, 0)) AS given_global_batch,
  iif(unsteady_runs, (SELECT detail FROM stored_runs WHERE case_id = c.case_id
                      AND reason = 'unsteady' ORDER BY id DESC LIMIT 1), NULL) AS unsteady_detail,
  mean_unmasked_flops_per_sample AS unmasked_flops_per_sample,
  iif(engine ISNULL,
      (SELECT substr(name, 10) FROM stored_runs CROSS JOIN stored_metrics ON run = id
       WHERE case_id = c.case_id AND rank = 0 AND name GLOB 'products:*'
       ORDER BY id DESC, value DESC LIMIT 1), NULL) AS product_type
FROM stored_cases AS c;

CREATE VIEW client_runs AS
SELECT id AS run, run_id, case_id, state, end_order, reason FROM stored_runs;

CREATE VIEW client_metrics AS SELECT run, rank, name, value, unit FROM stored_metrics;

-- The ranks of the good runs, which are those that succeeded and were steady.
CREATE VIEW client_good_ranks AS
SELECT
  c.campaign_id, c.number, c.case_id, c.workload, c.engine, c.precision AS requested_precision,
  c.device, c.threads, coalesce(c.spec ->> '$.smt', 0) AS smt, c.node_count, c.ranks,
  c.spec ->> '$.ceiling.kind' AS ceiling, k.run, r.run_id, k.rank, k.device_name, k.device_uuid,
  k.started, a.site, a.node, a.hardware, a.hello ->> '$.node.cpu_model' AS cpu_model, a.hello,
  (SELECT sum(input_wait_s) / sum(seconds) FROM stored_windows WHERE run = r.id AND rank = k.rank)
    AS input_wait,
  a.hello ->> '$.node.cores' AS node_cores
FROM stored_cases AS c
CROSS JOIN stored_runs AS r ON r.case_id = c.case_id AND r.state = 'succeeded'
  AND r.reason IS NOT 'unsteady'
CROSS JOIN stored_ranks AS k ON k.run = r.id
CROSS JOIN stored_agents AS a ON a.incarnation = k.incarnation;

-- The good runs, at the place of their first rank. `throttling` is of the rank that was slowed
-- most often. 0xE8 is NVML's bits for heat and the hardware, and leaves out the power cap.
CREATE VIEW client_good_runs AS
SELECT
  c.campaign_id, c.number, c.case_id, c.workload, c.device, r.id AS run, r.run_id, r.reason,
  r.round, r.steps, r.samples, r.train_s, r.samples / r.train_s AS samples_per_s, r.setup_s,
  r.warmup_s, r.test_s, r.test_accuracy, r.weights_checksum, r.peak_ram_bytes, r.gpu_energy_j,
  r.cpu_energy_j, a.node, a.hardware, a.hello ->> '$.node.cpu_model' AS cpu_model, k.device_name,
  k.device_uuid, (SELECT shared FROM results WHERE run_id = r.run_id) AS shared,
  instr(k.started -> '$.optimisations', 'CUDA graph') > 0 AS replays_graph,
  (SELECT c.campaign_id || c.target FROM stored_campaigns
   WHERE campaign_id = c.campaign_id AND request ->> '$.auto_repeat') AS pairing,
  (SELECT max(value) FROM stored_metrics WHERE run = r.id AND name = 'other_load') AS other_load,
  (SELECT json_object('share', avg(gpu_throttle_reasons & 0xE8 <> 0),
                      'reasons', max(gpu_throttle_reasons & 0xE8), 'node', node)
   FROM stored_telemetry AS t CROSS JOIN stored_ranks USING (run, rank)
   CROSS JOIN stored_agents USING (incarnation)
   WHERE run = r.id AND t.phase = 'measure' AND gpu_throttle_reasons IS NOT NULL
   GROUP BY rank ORDER BY avg(gpu_throttle_reasons & 0xE8 <> 0) DESC LIMIT 1) AS throttling
FROM stored_cases AS c
CROSS JOIN stored_runs AS r ON r.case_id = c.case_id AND r.state = 'succeeded'
  AND r.reason IS NOT 'unsteady'
LEFT JOIN stored_ranks AS k ON k.run = r.id AND k.rank = 0
LEFT JOIN stored_agents AS a ON a.incarnation = k.incarnation;
