#include "coordinator/client/analysis/advice.h"

#include <cmath>
#include <nlohmann/json.hpp>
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
  const bool mixed = !OnCpu(row) && CeilingPrecision(row) == Precision::kFp32;
  return Concat("trainbench run matmul memory --device ", Name(row.device.value()), " --threads ",
                row.threads.value_or(1), row.smt ? " --smt on" : "", " --precision ",
                Name(CeilingPrecision(row)), mixed ? ",tf32" : "",
                row.partition ? " --slurm " + ShellWord(*row.partition) : "");
}

// Returns the key of --set that gives a script its loader's workers: it has their number, and it or
// the argument that it fills speaks of workers.
std::optional<std::string> KeyOfWorkers(const CaseRow& row, int64_t workers) {
  const auto arguments = nlohmann::json::parse(*row.script_arguments, nullptr, false);
  for (const auto& [key, value] : ParametersOf(row)) {
    if (ParseNumber<int64_t>(value) != workers) continue;
    std::string names = key;
    for (size_t i = 0; arguments.is_array() && i < arguments.size(); ++i) {
      const std::string word = arguments[i].get<std::string>();
      const size_t place = word.find('{' + key + '}');
      if (place == std::string::npos) continue;
      names += place == 0 && i > 0 ? arguments[i - 1].get<std::string>() : word;
    }
    if (Lowercase(names).find("worker") != std::string::npos) return key;
  }
  return std::nullopt;
}

// Returns nothing if only an edit of the script can give it more.
std::optional<std::string> MoreWorkers(const CaseRow& row, const std::optional<Loader>& loader) {
  if (!loader || loader->needed <= loader->workers) return std::nullopt;
  const std::optional<std::string> key = KeyOfWorkers(row, loader->workers);
  if (!key) return std::nullopt;
  const int64_t cores = std::min(loader->NeededCores(), loader->available_cores.value_or(0));
  return Concat("--set ", ShellWord(Concat(*key, '=', loader->workers, ',', loader->needed)),
                row.threads && cores > *row.threads ? Concat(" --threads ", cores) : "");
}

}  // namespace

Advisor::Advisor(std::vector<store::DescriptionRow> descriptions,
                 const std::vector<store::AgentRow>& agents, FindCommand find_command)
    : descriptions_(std::move(descriptions)), find_command_(std::move(find_command)) {
  for (const store::AgentRow& agent : agents) {
    if (agent.gpu_count > 0 && !agent.site && !agent.problem)
      gpu_partitions_.insert(agent.partition);
  }
}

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
  // Nothing larger than "max" fits.
  const int64_t batch = *row.asked_batch == "max" ? 0 : GivenBatch(row).value_or(0);
  const std::string larger_batch =
      batch > 0 ? Concat("--batch ", batch, ',', 2 * batch, ',', 4 * batch) : "--repeat 3";
  const auto check = [&] { return "trainbench check --nodelist " + ShellWord(*step.nodes); };
  switch (step.limit) {
    case Limit::kThrottling:
      return check() + " --duration 5m";
    case Limit::kStraggler:
      return check();
    case Limit::kInputWait:
      if (row.work != Work::kScript) return again("--data synthetic");
      if (const auto options = MoreWorkers(row, step.loader)) return again(*options);
      return AfterEditing(row);
    case Limit::kOptimizer:
      return row.work == Work::kScript && batch == 0 ? AfterEditing(row) : tuned_or(larger_batch);
    case Limit::kBatching:
      return tuned_or("--threads 1,all");
    case Limit::kOwnCode:
      return again("--repeat 1 --trace trace.json");
    case Limit::kCeilingExceeded:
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
  return tuned_or(AfterCeiling(step, larger_batch));
}

// --like would refuse a script that has changed.
std::string Advisor::AfterEditing(const CaseRow& row) const {
  const std::string command = find_command_ ? find_command_(row.campaign_id) : "";
  return command.empty() ? Again(row.case_id, "--repeat 3") : command;
}

// Returns the options for a step that is bound by memory or by compute.
std::string Advisor::AfterCeiling(const Explanation& step, const std::string& larger_batch) {
  const CaseRow& row = *step.row;
  const std::optional<Precision> used = FromName<Precision>(*row.precision);
  // A script takes a precision only through its placeholder.
  if (!OnCpu(row) && used && !IsHalf(*used) && row.requested_precision &&
      Allows(row, [](Configuration& it) { it.precision = Precision::kBf16; })) {
    return Concat("--precision ", Name(*used), ',', Name(Precision::kBf16));
  }
  if (step.limit == Limit::kMemory) return larger_batch;
  if (OnCpu(row) && !gpu_partitions_.empty() &&
      Allows(row, [](Configuration& it) { it.device = Device::kCuda; })) {
    std::string device = Concat("--device ", Name(Device::kCuda));
    if (gpu_partitions_.contains(row.partition)) return device;
    const Text& partition = *gpu_partitions_.rbegin();
    if (partition) return device + " --slurm " + ShellWord(*partition);
  }
  // A script that ran alone may not know how to share its work.
  if (!OnCpu(row) && (row.work != Work::kScript || row.ranks > 1) &&
      Allows(row, [](Configuration& it) { it.ranks *= 2; })) {
    return "--ranks-per-node 1,all";
  }
  return larger_batch;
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

std::string CommandToMeasureOverheads(const Candidate& candidate) {
  const CaseRow& row = *candidate.row;
  const JobTime& time = candidate.job_time;
  const bool ended_an_epoch =
      time.SecondsOfOne(Overhead::kBetweenEpochs) ||
      TextOf(SettingOf(row, Axis::kLength)).find("epoch") != std::string::npos;
  if (time.KnowsEpochs() && !ended_an_epoch) return Again(row.case_id, "--repeat 1 --epochs 1");
  constexpr double kLeastSeconds = 600;
  const double seconds = std::max(kLeastSeconds, std::ceil(4 * row.train_s.value_or(0)));
  return Again(row.case_id, "--repeat 1 --seconds " + FormatFixed(seconds, 0));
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
  const auto given = row.work == Work::kScript ? row.given_global_batch : row.global_batch;
  const int64_t batch = given.value_or(0), ranks = 2 * row.ranks;
  const bool divides = batch % ranks == 0 || (batch > ranks && row.work == Work::kModel);
  if (wants_nodes && divides && Allows(row, [&](Configuration& it) { it.ranks = ranks; })) {
    next.insert(Again(row.case_id, Concat("--nodes ", row.node_count, ',', 2 * row.node_count,
                                          batch > 0 ? Concat(" --global-batch ", batch) : "")));
  }
  return next;
}

}  // namespace trainbench::analysis
