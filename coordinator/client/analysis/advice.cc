#include "coordinator/client/analysis/advice.h"

#include <utility>

#include "common/catalog/catalog.h"
#include "common/model/engine_limits.h"

namespace trainbench::analysis {
namespace {

using run::Configuration, run::Precision;

// `id` is that of a case or a campaign.
std::string Again(const Text& id, const std::string& options) {
  return Concat("trainbench run --like ", id, ' ', options);
}

std::string MeasureCeilings(const CaseRow& row) {
  const bool mixed = !OnCpu(row) && row.requested_precision == Precision::kFp32;
  return Concat("trainbench run matmul memory --device ", Name(row.device.value()), " --threads ",
                row.threads.value_or(1), row.smt ? " --smt on" : "", " --precision ",
                Name(row.requested_precision.value_or(Precision::kFp32)), mixed ? ",tf32" : "",
                row.partition ? " --slurm " + ShellWord(*row.partition) : "");
}

}  // namespace

bool Advisor::Allows(const CaseRow& row, const std::function<void(Configuration&)>& change) {
  if (row.work != Work::kModel) return true;
  if (!row.engine) return false;  // It is one of a later release.
  Configuration configuration{.engine = *row.engine,
                              .task = row.task.value_or(run::Task::kTrain),
                              .device = row.device,
                              .precision = row.requested_precision.value_or(Precision::kFp32),
                              .tuning = row.tuning.value_or(run::Tuning::kTuned),
                              .ranks = row.ranks};
  change(configuration);
  const Row key = {row.campaign_id, row.workload, SettingOf(row, Axis::kParameters)};
  if (std::exchange(model_key_, key) != key) {
    model_.reset();
    for (const auto& [campaign_id, workload, yaml] : descriptions_) {
      if (campaign_id != row.campaign_id || workload != row.workload) continue;
      try {
        model_ = catalog::Lower({*workload, *yaml}, ParametersOf(row));
      } catch (const InputError&) {  // Another release wrote it, or a secret in it is masked.
        break;
      }
    }
  }
  return !(model_ ? model::Refusal(*model_, configuration) : run::Refusal(configuration));
}

std::string Advisor::Next(const Explanation& step) {
  const CaseRow& row = *step.row;
  const auto again = [&](const std::string& options) { return Again(row.case_id, options); };
  const auto tuned_or = [&](const std::string& options) {
    return again(row.tuning == run::Tuning::kStock ? "--tuning stock,tuned" : options);
  };
  const int64_t batch = row.asked_batch ? row.batch_per_rank.value_or(0) : 0;
  const std::string larger_batch =
      batch > 0 ? Concat("--batch ", batch, ',', 2 * batch, ',', 4 * batch) : "--repeat 3";
  const auto check = [&] { return "trainbench check --nodelist " + ShellWord(*step.nodes); };
  switch (step.limit) {
    case Limit::kThrottling:
      return check() + " --duration 5m";
    case Limit::kStraggler:
      return check();
    case Limit::kInputWait:
      return again(row.work == Work::kScript ? "--repeat 3" : "--data synthetic");
    case Limit::kBatching:
      return tuned_or("--threads 1,all");
    case Limit::kNoCeilings:  // They are measured by the default engine.
      return run::Refusal({.device = row.device}) ? again(larger_batch) : MeasureCeilings(row);
    case Limit::kCommunication:
    case Limit::kNotCounted:
      return again(larger_batch);
    case Limit::kKernelLaunches:
    case Limit::kFixedCosts:
      return tuned_or(larger_batch);
    case Limit::kMemory:
    case Limit::kCompute:
      break;
  }
  const std::optional<Precision> used = FromName<Precision>(*row.precision);
  if (!OnCpu(row) && used && !IsHalf(*used) &&
      Allows(row, [](Configuration& it) { it.precision = Precision::kBf16; })) {
    return tuned_or(Concat("--precision ", Name(*used), ',', Name(Precision::kBf16)));
  }
  if (step.limit == Limit::kMemory) return tuned_or(larger_batch);
  if (OnCpu(row) && Allows(row, [](Configuration& it) { it.device = Device::kCuda; }))
    return tuned_or(Concat("--device ", Name(Device::kCuda)));
  if (!OnCpu(row) && Allows(row, [](Configuration& it) { it.ranks *= 2; }))
    return tuned_or("--ranks-per-node 1,all");
  return tuned_or(larger_batch);
}

std::string CommandToDecide(const Candidate& candidate) {
  const CaseRow& row = *candidate.row;
  switch (candidate.verdict) {
    case Rating::kNoClearDifference:
    case Rating::kNoInterval:
      return Again(row.campaign_id, "--repeat auto");
    case Rating::kMayMissDeadline:
      return Again(row.case_id, "--repeat auto");
    case Rating::kSharedNode:
      return row.partition ? Again(row.case_id, "--sbatch=--exclusive") : "";
    case Rating::kUnknownEnergy:
      return row.train_s < 2 ? Again(row.case_id, "--seconds 10") : "";
    default:
      return "";
  }
}

std::set<std::string> Advisor::Next(const Ranking& ranking, bool one_size) {
  std::set<std::string> next;
  for (const Candidate& candidate : ranking) next.insert(CommandToDecide(candidate));
  next.erase("");
  const CaseRow& row = *ranking[0].row;
  const bool wants_nodes =
      ranking[0].verdict == Rating::kMissesDeadline ||
      (next.empty() && ranking[0].verdict == Rating::kBest && one_size && row.global_batch);
  // Each rank needs a sample, and each rank of a script an equal share.
  const int64_t batch = row.asked_batch ? row.global_batch.value_or(0) : 0, ranks = 2 * row.ranks;
  const bool divides = batch % ranks == 0 || (batch > ranks && row.work == Work::kModel);
  if (wants_nodes && divides && Allows(row, [&](Configuration& it) { it.ranks = ranks; })) {
    next.insert(Again(row.case_id, Concat("--nodes ", row.node_count, ',', 2 * row.node_count,
                                          batch > 0 ? Concat(" --global-batch ", batch) : "")));
  }
  return next;
}

}  // namespace trainbench::analysis
