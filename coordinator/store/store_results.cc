// Stores what runs report, and what follows from it.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "common/base/table.h"
#include "common/base/text.h"
#include "common/protocol/json.h"
#include "coordinator/statistics/statistics.h"
#include "coordinator/store/database.h"
#include "coordinator/store/evidence.h"
#include "coordinator/store/store.h"
#include "coordinator/store/warnings.h"

// Reads an optional field of a message as a std::optional.
#define OPTIONAL(message, field) \
  ((message).has_##field() ? std::optional((message).field()) : std::nullopt)

namespace trainbench::store {
namespace {

using Value = std::optional<double>;

// Combines one value from each rank.
class RankValues {
 public:
  template <typename Get>
  RankValues(const scheduler::ActiveRun& run, Get get, uint32_t stride = 1) {
    for (const auto& [rank, ended] : run.ended) {
      if (rank % stride != 0) continue;
      const Value value = get(ended);
      if (value) values_.push_back(*value);
      whole_ = whole_ && value;
    }
  }

  // A figure from only some of the ranks would be wrong, so there is none.
  Value Sum() const {
    return whole_ ? Value(std::reduce(values_.begin(), values_.end())) : std::nullopt;
  }
  Value Mean() const { return whole_ ? Value(*Sum() / values_.size()) : std::nullopt; }
  Value Max() const { return whole_ ? Value(std::ranges::max(values_)) : std::nullopt; }

 private:
  std::vector<double> values_;
  bool whole_ = true;
};

// The worker's own figure is left only if the agent could not finish its reading.
Value PeakRam(const v1::RankEnded& ended) {
  return std::max<Value>(OPTIONAL(ended.finished(), peak_ram_bytes),
                         OPTIONAL(ended.usage(), peak_ram_bytes));
}

// Returns where the ranks' peaks are from, or why one of them has none.
std::string PeakSource(const scheduler::ActiveRun& run) {
  std::set<std::string> sources;
  for (const auto& [rank, ended] : run.ended) {
    if (!ended.peak().has_flops_per_s()) return ended.peak().source();
    sources.insert(ended.peak().source());
  }
  return sources.size() == 1 ? *sources.begin() : "data sheet and measured";
}

}  // namespace

void Store::Record(int64_t run, const v1::RunEvent& event) {
  const uint32_t rank = event.rank();
  if (event.has_worker()) {
    RecordWorker(run, rank, event.worker());
  } else if (event.has_prepared()) {
    RecordPrepared(run, rank, event.prepared());
  } else if (event.has_telemetry()) {
    const v1::Telemetry& t = event.telemetry();
    db_->Write("INSERT OR IGNORE INTO stored_telemetry VALUES (?,?,?,?,?,?,?,?,?,?,?,?,?,?)", run,
               rank, event.sequence(), t.elapsed_s(), t.phase(), OPTIONAL(t, cpu_util),
               OPTIONAL(t, ram_bytes), OPTIONAL(t, cpu_power_w), OPTIONAL(t, gpu_util),
               OPTIONAL(t, gpu_memory_bytes), OPTIONAL(t, gpu_power_w), OPTIONAL(t, gpu_clock_mhz),
               OPTIONAL(t, gpu_temperature_c), OPTIONAL(t, gpu_throttle_reasons));
  } else if (event.has_log()) {
    db_->Write("INSERT OR IGNORE INTO stored_logs VALUES (?, ?, ?, coalesce(?, ''))", run, rank,
               event.sequence(), event.log());
  } else if (event.has_rank_ended()) {
    db_->Write("UPDATE stored_ranks SET ended = ?3 WHERE run = ?1 AND rank = ?2", run, rank,
               MessageToJson(event.rank_ended()));
    const v1::Usage& usage = event.rank_ended().usage();
    if (usage.has_other_load())
      RecordMetric(run, rank, "other_load", usage.other_load(), "fraction", "");
    if (usage.has_neighbour_cpus())
      RecordMetric(run, rank, "neighbour_cpus", usage.neighbour_cpus(), "CPUs", "");
    for (const auto& [name, reason] : usage.missing()) {
      RecordMetric(run, rank, name, std::nullopt, "", reason);
    }
  }
}

void Store::RecordWorker(int64_t run, uint32_t rank, const v1::WorkerEvent& event) {
  if (event.has_window()) {
    const v1::Window& w = event.window();
    db_->Write("INSERT OR IGNORE INTO stored_windows VALUES (?, ?, ?, ?, ?, ?, ?, ?)", run, rank,
               w.index(), w.steps(), w.samples(), w.seconds(), OPTIONAL(w, loss),
               OPTIONAL(w, input_wait_s));
  } else if (event.has_phase()) {
    RecordPhase(run, rank, event.phase());
  } else if (event.has_epoch()) {
    const v1::Epoch& e = event.epoch();
    db_->Write("INSERT OR REPLACE INTO stored_epochs VALUES (?, ?, ?, ?, ?, ?, ?)", run, e.epoch(),
               e.elapsed_s(), OPTIONAL(e, train_loss), OPTIONAL(e, train_accuracy),
               OPTIONAL(e, test_loss), OPTIONAL(e, test_accuracy));
  } else if (event.has_metric()) {
    const v1::Metric& m = event.metric();
    RecordMetric(run, rank, m.name(), OPTIONAL(m, value), m.unit(), m.missing_reason());
  } else if (event.has_warning()) {
    AddWarning(run, event.warning());
  } else if (event.has_started()) {
    db_->Write(
        "UPDATE stored_ranks SET started = ?3, device_name = coalesce(?4, device_name) "
        "WHERE run = ?1 AND rank = ?2",
        run, rank, MessageToJson(event.started()), event.started().device_name());
    db_->Write(
        "UPDATE stored_runs SET precision = ?2, global_batch = nullif(?3, 0) WHERE id = ?1 AND ?4",
        run, event.started().precision(), event.started().global_batch(), rank == 0);
    if (rank == 0) RecordModules(run, event.started().modules_hash());
  }
}

void Store::RecordPhase(int64_t run, uint32_t rank, const std::string& phase) {
  // What a rank measured before it went back to warming up was not steady yet.
  if (phase == "warmup" &&
      db_->Exists(
          "SELECT 1 FROM stored_ranks WHERE run = ? AND rank = ? AND phase IN ('measure', 'test')",
          run, rank)) {
    db_->Write("DELETE FROM stored_windows WHERE run = ? AND rank = ?", run, rank);
    db_->Write("DELETE FROM stored_epochs WHERE run = ? AND ? = 0", run, rank);
    db_->Write(
        "UPDATE stored_telemetry SET phase = 'warmup' "
        "WHERE run = ? AND rank = ? AND phase IN ('measure', 'test')",
        run, rank);
  }
  db_->Write("UPDATE stored_ranks SET phase = ?3 WHERE run = ?1 AND rank = ?2", run, rank, phase);
}

void Store::RecordPrepared(int64_t run, uint32_t rank, const v1::Prepared& prepared) {
  db_->Write(
      "UPDATE stored_runs SET work_hash = ?2, data_fingerprint = ?3, param_count = ?4, "
      "flops_per_sample = ?5, store_host = ?6, store_port = ?7, "
      "unmasked_flops_per_sample = ?9 WHERE id = ?1 AND ?8",
      run, prepared.work_hash(), prepared.data_fingerprint(), OPTIONAL(prepared, param_count),
      OPTIONAL(prepared, flops_per_sample), prepared.store_host(), prepared.store_port(), rank == 0,
      OPTIONAL(prepared, unmasked_flops_per_sample));
  for (const v1::RankPlace& place : prepared.ranks()) {
    db_->Write(
        "UPDATE stored_ranks SET cpus = ?3, device_name = ?4, device_uuid = ?5 "
        "WHERE run = ?1 AND rank = ?2",
        run, place.rank(), Join(place.cpus(), ","), place.device_name(), place.device_uuid());
  }
  RecordMetric(run, rank, "data_preparation_s", prepared.data_s(), "s", "");
  for (const std::string& warning : prepared.warnings()) AddWarning(run, warning);
}

void Store::RecordMetric(int64_t run, uint32_t rank, const std::string& name, Value value,
                         const std::string& unit, const std::string& missing_reason) {
  if (name.empty()) return;
  const bool broken = value && !std::isfinite(*value);
  db_->Write("INSERT OR REPLACE INTO stored_metrics VALUES (?, ?, ?, ?, ?, ?)", run, rank, name,
             broken ? std::nullopt : value, unit, broken ? "not finite" : missing_reason);
}

void Store::AddWarning(int64_t run, const std::string& warning) {
  // Every rank tends to give the same warning, which is stored once.
  db_->Write(
      "UPDATE stored_runs SET warnings = coalesce(warnings || char(10), '') || ?2 WHERE id = ?1 "
      "AND instr(coalesce(warnings, ''), ?2) = 0 AND length(coalesce(warnings, '')) < 10000",
      run, warning);
}

Value Store::SaveResult(const scheduler::ActiveRun& run, const std::string& case_id,
                        const scheduler::Verdict& verdict) {
#define EACH(part, field) RankValues(run, [](const auto& r) { return OPTIONAL(r.part(), field); })
#define LONGEST(field) RankValues(run, [](const auto& r) { return r.finished().field(); }).Max()
  const int64_t row = run.run.row;
  const v1::Finished& first = run.ended.at(0).finished();
  // Tensor-parallel ranks share their samples, which count once.
  const uint32_t group = TensorParallelCount(run.spec);
  const RankValues samples(run, [](const auto& r) { return r.finished().samples(); }, group);
  const RankValues tokens(run, [](const auto& r) { return OPTIONAL(r.finished(), tokens); }, group);
  // RAPL covers a whole node, and its first rank reads it.
  const RankValues cpu_energy(
      run, [](const auto& r) { return OPTIONAL(r.usage(), cpu_energy_j); },
      run.spec.ranks_per_node());
  db_->Write(
      "UPDATE stored_runs SET steps = ?2, samples = nullif(CAST(?3 AS INTEGER), 0), "
      "train_s = ?4, setup_s = ?5, "
      "warmup_s = ?6, test_s = ?7, train_loss = ?8, train_accuracy = ?9, test_loss = ?10, "
      "test_accuracy = ?11, weights_checksum = ?12, cpu_util = ?13, gpu_util = ?14, "
      "peak_ram_bytes = CAST(?15 AS INTEGER), peak_device_bytes = CAST(?16 AS INTEGER), "
      "gpu_energy_j = ?17, cpu_energy_j = ?18, tokens = nullif(CAST(?19 AS INTEGER), 0), "
      "param_count = coalesce(?20, param_count), "
      "flops_per_sample = coalesce(?21, flops_per_sample), reason = ?22, "
      "unmasked_flops_per_sample = coalesce(?23, unmasked_flops_per_sample), "
      "peak_flops_per_s = ?24, peak_source = ?25 "
      "WHERE id = ?1",
      row, first.steps(), samples.Sum(), LONGEST(train_s), LONGEST(setup_s), LONGEST(warmup_s),
      EACH(finished, test_s).Max(), OPTIONAL(first, train_loss), OPTIONAL(first, train_accuracy),
      OPTIONAL(first, test_loss), OPTIONAL(first, test_accuracy), OPTIONAL(first, weights_checksum),
      EACH(usage, cpu_util).Mean(), EACH(usage, gpu_util).Mean(), RankValues(run, PeakRam).Max(),
      EACH(finished, peak_device_bytes).Max(), EACH(usage, gpu_energy_j).Sum(), cpu_energy.Sum(),
      tokens.Sum(), OPTIONAL(first, param_count), OPTIONAL(first, flops_per_sample), verdict.reason,
      OPTIONAL(first, unmasked_flops_per_sample), EACH(peak, flops_per_s).Sum(), PeakSource(run));
  const double rate = (samples.Sum() > 0 ? *samples.Sum() : first.steps()) / *LONGEST(train_s);
#undef LONGEST
#undef EACH

  WarnOfStraggler(run);
  RenewInterval(case_id);
  return verdict.reason == Name(run::Reason::kUnsteady) ? std::nullopt : Value(rate);
}

// These wait for the end, since they need all of a case's runs, and some need other cases too.
void Store::StoreWarningsOfCases(const std::string& campaign_id) {
  sqlite3* connection = db_->Connection().getHandle();
  const auto runs = LoadRows<RunRow>(ReadTable(connection, GoodRuns({campaign_id})));
  if (runs.empty()) return;
  const auto cases = LoadRows<CaseRow>(ReadTable(connection, Cases({campaign_id})));
  for (const auto& by_case : WarningsByCase(RefsTo(cases), RefsTo(runs))) {
    for (const auto& [case_id, warning] : by_case) {
      db_->Write(
          "UPDATE stored_runs SET warnings = coalesce(warnings || char(10), '') || ?2 "
          "WHERE case_id = ?1 AND state = 'succeeded'",
          *case_id, warning);
    }
  }
}

void Store::WarnOfStraggler(const scheduler::ActiveRun& run) {
  std::vector<double> seconds;
  db_->Read(
      "SELECT value FROM stored_metrics WHERE run = ? AND name = 'compute_step_s' AND value > 0 "
      "ORDER BY rank",
      [&](SQLite::Statement& row) { seconds.push_back(row.getColumn(0)); }, run.run.row);
  const auto slow = analysis::FindStraggler(seconds);
  if (!slow || seconds.size() != run.ended.size()) return;
  // A rank with more slow cores than others is slower by design, as its agent has warned.
  std::set<double> slow_cores;
  db_->Read(
      "SELECT value FROM stored_metrics WHERE run = ? AND name = 'slow_cores'",
      [&](SQLite::Statement& row) { slow_cores.insert(row.getColumn(0).getDouble()); },
      run.run.row);
  if (slow_cores.size() > 1) return;
  AddWarning(run.run.row,
             Concat("rank ", slow->rank, " on ", run.OwnerOf(slow->rank).node,
                    " is a straggler: it computes a step in ", FormatNumber(slow->slowdown),
                    " times the others' time, and they wait for it; look for other load or "
                    "throttling there"));
}

void Store::RenewInterval(const std::string& case_id) {
  db_->Write(
      "UPDATE stored_cases SET (unsteady_runs, sequence_length) = (SELECT "
      "count(*) FILTER (WHERE reason = 'unsteady'), "
      "avg(1.0 * tokens / samples) FILTER (WHERE reason IS NOT 'unsteady') "
      "FROM stored_runs WHERE case_id = ?1) WHERE case_id = ?1",
      case_id);
  db_->Write(
      "UPDATE stored_cases SET (mean_flops_per_sample, mean_unmasked_flops_per_sample, "
      "peak_flops_per_s, peak_source) = (SELECT avg(flops_per_sample), "
      "avg(unmasked_flops_per_sample), avg(peak_flops_per_s), "
      "iif(count(DISTINCT peak_source) > 1, 'data sheet and measured', max(peak_source)) "
      "FROM stored_runs WHERE case_id = ?1 AND peak_flops_per_s NOTNULL "
      "AND reason IS NOT 'unsteady') WHERE case_id = ?1",
      case_id);
  std::vector<double> rates;
  db_->Read(
      "SELECT samples / train_s FROM stored_runs WHERE case_id = ? AND samples / train_s > 0 "
      "AND reason IS NOT 'unsteady'",
      [&](SQLite::Statement& row) { rates.push_back(row.getColumn(0)); }, case_id);
  if (rates.empty()) return;
  const analysis::LogSample sample = analysis::SummariseLogs(rates);
  const auto [level, interval] = analysis::Level(sample);
  db_->Write(
      "UPDATE stored_cases SET samples_per_s = ?2, samples_per_s_low = ?3, "
      "samples_per_s_high = ?4, log_deviation = ?5 WHERE case_id = ?1",
      case_id, level, interval ? Value(interval->low) : std::nullopt,
      interval ? Value(interval->high) : std::nullopt,
      interval ? Value(sample.deviation) : std::nullopt);
}

}  // namespace trainbench::store
