// The rows that commands and analysis read. queries.h and evidence.h have the queries for them.
#pragma once

#include "common/run/vocabulary.h"
#include "coordinator/store/row_loader.h"

namespace trainbench::store {

using run::Work;

// What ends the measured part. kCount is a number of steps or of epochs.
enum class Ending : uint8_t { kTime, kCount, kAccuracy };
inline constexpr std::array kEndingNames = {"time", "count", "accuracy"};
constexpr NameList Names(Ending /*any*/) { return kEndingNames; }

enum class AgentState : uint8_t { kUp, kLost, kLeft };
inline constexpr std::array kAgentStateNames = {"up", "lost", "left"};
constexpr NameList Names(AgentState /*any*/) { return kAgentStateNames; }

struct CampaignRow {
  Text campaign_id, name, submitted_at, request, study;
  bool quick = false;
  TRAINBENCH_COLUMNS(campaign_id, name, submitted_at, request, study, quick)
};

// The YAML of a model, as a campaign ran it.
struct DescriptionRow {
  Text campaign_id, workload, yaml;
  TRAINBENCH_COLUMNS(campaign_id, workload, yaml)
};

// A case's v1::RunSpec and v1::Target, as JSON.
struct SpecRow {
  Text campaign_id, spec, target;
  TRAINBENCH_COLUMNS(campaign_id, spec, target)
};

// A case as it was asked for, which is known before it runs.
struct AskedRow {
  Text case_id;
  Text asked_batch;  // A number for each rank, or "max".
  Work work = {};
  Row settings;  // In the order of scheduler::SettingColumns().
  TRAINBENCH_COLUMNS(case_id, asked_batch, work)
};

// A case has the state of its last attempt, and the place of its last good run.
struct CaseRow {
  Text case_id, campaign_id, workload, work_hash, reason, detail;
  Text precision;  // The types that were really used, such as "bf16+fp16".
  Text site, cluster, partition, node_constraint, gpu_type, excluded_nodes;
  Text node, hardware, network, device_name, driver_version, framework_version;
  run::State state = {};
  Work work = {};
  Ending ends_by = {};
  std::optional<run::Device> device;
  std::optional<run::Engine> engine;
  std::optional<run::Task> task;
  std::optional<run::Tuning> tuning;
  std::optional<run::Precision> requested_precision;
  bool smt = false, shared = false, exclusive = false;
  // These two are JSON: its v1::Target, and the interpreter and the script of its v1::RunSpec.
  Text target, needs;
  // It ran in a Slurm job that its campaign named, or on the agent that its command started.
  bool in_job = false, by_command = false;
  bool traced = false;
  Text probe;  // It is the key under which `plan` finds a case of its own.
  // It is --batch, or "max". A script may have none, and may count another batch than it was given.
  Text asked_batch;
  Text script_arguments;  // A JSON list, with the placeholders.
  Text modules_hash;
  Text unsteady_detail;  // That of the last of its unsteady runs, which `runs` leaves out.
  int64_t node_count = 1, ranks = 1, threads_per_core = 1, runs = 0, unsteady_runs = 0;
  std::optional<int64_t> threads, batch_per_rank, global_batch, param_count, flops_per_sample;
  std::optional<int64_t> given_global_batch;  // It is what was asked for, or what "max" found.
  std::optional<double> sequence_length;
  std::optional<double> samples_per_s, samples_per_s_low, samples_per_s_high, log_deviation;
  std::optional<double> train_s, test_accuracy, tokens_per_s, peak_ram_bytes, peak_device_bytes;
  std::optional<double> mfu, unmasked_flops_per_sample,
      peak_flops_per_s;  // The peak is all ranks'.
  Text peak_source, mfu_missing_reason;
  Text product_type;  // A script's profile shows most of its products in this type.
  Row settings;       // In the order of scheduler::SettingColumns().
  TRAINBENCH_COLUMNS(case_id, campaign_id, workload, work_hash, reason, detail, precision, site,
                     cluster, partition, node_constraint, gpu_type, excluded_nodes, node, hardware,
                     network, device_name, driver_version, framework_version, state, work, ends_by,
                     device, engine, task, tuning, requested_precision, smt, shared, asked_batch,
                     given_global_batch, sequence_length, script_arguments, modules_hash,
                     unsteady_detail, unsteady_runs, tokens_per_s, peak_ram_bytes,
                     peak_device_bytes, node_count, ranks, threads_per_core, runs, threads,
                     batch_per_rank, global_batch, param_count, flops_per_sample, samples_per_s,
                     samples_per_s_low, samples_per_s_high, log_deviation, train_s, test_accuracy,
                     mfu, unmasked_flops_per_sample, peak_flops_per_s, peak_source,
                     mfu_missing_reason, product_type, exclusive, target, needs, in_job, by_command,
                     traced, probe)
};

// A run in any state.
struct ResultRow {
  Text run_id, case_id, workload, data, node, reason, detail, started_at;
  run::State state = {};
  std::optional<run::Device> device;
  std::optional<run::Tuning> tuning;
  bool smt = false;
  int64_t ranks = 1;
  std::optional<int64_t> threads;
  std::optional<double> samples_per_s;
  TRAINBENCH_COLUMNS(run_id, case_id, workload, data, node, reason, detail, started_at, state,
                     device, tuning, smt, ranks, threads, samples_per_s)
};

// A run that succeeded and was steady, at the place of its first rank.
struct RunRow {
  Text run_id, case_id, workload, node, hardware, cpu_model, device_name, device_uuid;
  Text reason;   // Why it fell short of its aim, if it did.
  Text pairing;  // Under --repeat auto, all runs that took turns have the same one.
  std::optional<run::Device> device;
  bool shared = false, replays_graph = false;
  uint32_t round = 0;
  std::optional<double> steps, samples, samples_per_s, train_s, setup_s, warmup_s, test_s;
  std::optional<double> test_accuracy, weights_checksum, peak_ram_bytes, gpu_energy_j, cpu_energy_j;
  // These are shares of its cores, and of the readings of the GPU that was slowed most often.
  std::optional<double> other_load, throttled;
  std::optional<uint32_t> throttle_reasons;
  Text throttled_node;
  TRAINBENCH_COLUMNS(run_id, case_id, workload, node, hardware, cpu_model, device_name, device_uuid,
                     reason, pairing, device, shared, replays_graph, round, steps, samples,
                     samples_per_s, train_s, setup_s, warmup_s, test_s, test_accuracy,
                     weights_checksum, peak_ram_bytes, gpu_energy_j, cpu_energy_j, other_load,
                     throttled, throttle_reasons, throttled_node)
};

// What a rank of a good run reported about its steps.
struct RankRow {
  Text run_id, node;
  int64_t rank = 0;
  std::optional<double> input_wait, exposed_communication, cudnn_share;  // These are shares.
  std::optional<double> traffic_per_step, compute_step_s, host_step_s;
  std::optional<double> phase_input_s, phase_forward_s, phase_backward_s, phase_update_s;
  std::optional<double> phase_other_s, loader_workers;
  TRAINBENCH_COLUMNS(run_id, node, rank, input_wait, exposed_communication, cudnn_share,
                     traffic_per_step, compute_step_s, host_step_s, phase_input_s, phase_forward_s,
                     phase_backward_s, phase_update_s, phase_other_s, loader_workers)
};

// The mean of a metric of the first rank, over those of a case's good runs that have a value.
struct MetricRow {
  Text case_id, name;
  std::optional<double> value;
  bool is_partial = false;  // Some run has none.
  TRAINBENCH_COLUMNS(case_id, name, value, is_partial)
};

// A metric of the first rank of a good run.
struct RunMetricRow {
  Text run_id, name, unit;
  double value = 0;
  TRAINBENCH_COLUMNS(run_id, name, unit, value)
};

// What one device reached in one case of a ceiling.
struct CeilingRow {
  Text site, node, cpu_model, device_name, device_uuid;
  Work ceiling = {};
  std::optional<run::Device> device;
  std::optional<run::Precision> requested_precision;
  bool smt = false;
  std::optional<int64_t> threads;
  std::optional<double> value;
  std::optional<double> seconds;  // It is the length that was asked for.
  TRAINBENCH_COLUMNS(site, node, cpu_model, device_name, device_uuid, ceiling, device,
                     requested_precision, smt, threads, value, seconds)
};

// A version or a library setting that was in force on a kind of hardware.
struct EnvironmentRow {
  Text hardware, name, value;
  TRAINBENCH_COLUMNS(hardware, name, value)
};

struct LogRow {
  int64_t rank = 0;
  Text line;
  TRAINBENCH_COLUMNS(rank, line)
};

struct PointRow {
  Text run_id;
  std::optional<double> elapsed_s, value;
  TRAINBENCH_COLUMNS(run_id, elapsed_s, value)
};

struct AgentRow {
  Text agent, node, site, joined_at, hardware, cluster, partition, job_id, problem;
  AgentState state = {};
  bool lacks_worker = false;  // Then that is its problem, and otherwise its GPU is.
  int64_t gpu_count = 0;
  TRAINBENCH_COLUMNS(agent, node, site, joined_at, hardware, cluster, partition, job_id, problem,
                     state, lacks_worker, gpu_count)
};

// An agent's v1::Hello, as JSON.
struct HelloRow {
  Text hello, hardware, site;
  AgentState state = {};
  TRAINBENCH_COLUMNS(hello, hardware, site, state)
};

}  // namespace trainbench::store
