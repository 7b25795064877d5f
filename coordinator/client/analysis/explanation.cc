#include "coordinator/client/analysis/explanation.h"

#include <cmath>
#include <ranges>

namespace trainbench::analysis {
namespace {

using store::RankRow, store::RunMetricRow;
using RankList = Refs<RankRow>;

// From these shares of a step on, a phase is called its limit.
constexpr double kWaitingShare = 0.2;
constexpr double kBatchingShare = 1.0 / 3;
constexpr double kCommunicationShare = 0.25;
constexpr double kOptimizerShare = 1.0 / 3;
constexpr double kOwnCodeShare = 1.0 / 3;
constexpr double kLaunchingShare = 0.7;
// Below this share of both ceilings, a short step consists of fixed costs.
constexpr double kIdleShare = 0.1;
constexpr double kShortStepSeconds = 0.005;
// Caches and fused kernels save some of the counted bytes, so memory must lead by this factor.
constexpr double kMemoryLead = 1.25;
// A ceiling is no limit to a step that uses less of it.
constexpr double kNearShare = 0.5;
// The count of FLOPs flatters some models, but never by this factor.
constexpr double kMostOfPeak = 2;

// Takes the latest ceiling of the run's own device, or else of the same model, which for a CPU must
// have as many threads. `ceilings` are oldest first. `cudnn_share` is the share of the arithmetic
// that fp32 leaves to TF32 on a GPU.
Peaks PeaksFor(const CaseRow& row, const RunRow& run,
               const std::vector<store::CeilingRow>& ceilings, double cudnn_share) {
  using enum run::Precision;
  using Precision = std::optional<run::Precision>;
  // Matrix products use TF32 only on a GPU, and only when asked.
  const auto product_type = [&](Precision precision) {
    return precision == kIeee || (OnCpu(row) && precision == kTf32) ? kFp32 : precision;
  };
  const auto find = [&](Work work, Precision precision) {
    const store::CeilingRow* same_model = nullptr;
    for (const store::CeilingRow& it : std::views::reverse(ceilings)) {
      const bool alike = OnCpu(row) ? it.cpu_model == run.cpu_model && it.threads == row.threads &&
                                          it.smt == row.smt
                                    : it.device_name == run.device_name;
      if (it.ceiling != work || it.device != row.device || !alike ||
          product_type(it.requested_precision) != product_type(precision)) {
        continue;
      }
      if (it.site == row.site && it.node == run.node && it.device_uuid == run.device_uuid)
        return &it;
      if (same_model == nullptr) same_model = &it;
    }
    return same_model;
  };
  const auto peak = [&](Work work, Precision precision) {
    const store::CeilingRow* found = find(work, precision);
    return found != nullptr ? found->value : std::nullopt;
  };
  Peaks peaks{peak(Work::kMatmul, CeilingPrecision(row)), peak(Work::kMemory, std::nullopt)};
  if (const auto* matmul = find(Work::kMatmul, CeilingPrecision(row)))
    peaks.seconds = matmul->seconds;
  if (OnGpu(row) && CeilingPrecision(row) == kFp32 && cudnn_share > 0) {
    const std::optional<double> fp32 = peaks.flops_per_s, tf32 = peak(Work::kMatmul, kTf32);
    peaks.flops_per_s.reset();
    if (fp32 && tf32) peaks.flops_per_s = 1 / (cudnn_share / *tf32 + (1 - cudnn_share) / *fp32);
  }
  if (!peaks.flops_per_s && row.peak_flops_per_s) {
    peaks.flops_per_s = *row.peak_flops_per_s / row.ranks;
    peaks.is_that_of_mfu = true;
  }
  return peaks;
}

// Phases are timed in steps of their own, so only their proportions carry over.
void SplitUp(const RankList& ranks, Explanation& step) {
  const auto share = [&](Phase phase) -> auto& { return step.shares[static_cast<size_t>(phase)]; };
  share(Phase::kCommunication) = Mean(ranks, &RankRow::exposed_communication);
  double left = 1 - share(Phase::kCommunication).value_or(0);
  for (const RankList& rank : GroupBy(ranks, &RankRow::rank))
    step.input_wait = std::max(step.input_wait, Mean(rank, &RankRow::input_wait));
  if (step.input_wait) share(Phase::kInput) = std::min(*step.input_wait, left);
  left -= share(Phase::kInput).value_or(0);
  std::map<Phase, double> timed;
  double sum = 0;
  for (const auto& [phase, field] : {std::pair(Phase::kInput, &RankRow::phase_input_s),
                                     {Phase::kForward, &RankRow::phase_forward_s},
                                     {Phase::kBackward, &RankRow::phase_backward_s},
                                     {Phase::kUpdate, &RankRow::phase_update_s},
                                     {Phase::kOwnCode, &RankRow::phase_other_s}}) {
    const std::optional<double> seconds = Mean(ranks, field);
    if (seconds && !share(phase)) sum += timed[phase] = *seconds;
  }
  for (const auto& [phase, seconds] : timed) share(phase) = sum > 0 ? left * seconds / sum : 0;
}

bool HasStraggler(const RankList& ranks, Explanation& step) {
  const auto by_rank = GroupBy(Where(ranks, &RankRow::compute_step_s), &RankRow::rank);
  std::vector<double> seconds(by_rank.size());
  std::ranges::transform(by_rank, seconds.begin(), [](const RankList& rank) {
    return *Mean(rank, &RankRow::compute_step_s);
  });
  const std::optional<Straggler> slow = FindStraggler(seconds);
  if (!slow) return false;
  const RankRow* rank = by_rank[slow->rank].back();
  step.straggler = {static_cast<size_t>(rank->rank), slow->slowdown};
  step.straggler_node = rank->node;
  return true;
}

// Workers make batches side by side, and without any the script makes them between its steps.
std::optional<Loader> LoaderOf(const RankList& ranks, const Explanation& step) {
  const std::optional<double> workers = Mean(ranks, &RankRow::loader_workers);
  if (!workers || !step.input_wait) return std::nullopt;
  Loader loader{.workers = std::lround(*workers), .needed = std::lround(*workers)};
  if (const double wait = std::min(*step.input_wait, 0.99); wait >= kSmallShare) {
    // This keeps rounding errors from adding a worker.
    constexpr double kSlack = 1e-6;
    loader.needed = std::ceil((*workers > 0 ? *workers : wait) / (1 - wait) - kSlack);
  }
  return loader;
}

// Returns the means of the metrics whose names start so, over the runs that have each.
std::vector<StepDetail> DetailsOf(const Refs<RunMetricRow>& metrics, const std::string& prefix) {
  const auto fits = [&](const RunMetricRow& it) { return (*it.name).starts_with(prefix); };
  std::vector<StepDetail> details;
  for (const Refs<RunMetricRow>& alike : GroupBy(Where(metrics, fits), &RunMetricRow::name)) {
    details.push_back({(*alike[0]->name).substr(prefix.size()), alike[0]->unit});
    for (const RunMetricRow* metric : alike) details.back().value += metric->value / alike.size();
  }
  std::ranges::stable_sort(details, std::greater(), &StepDetail::value);
  return details;
}

Limit FindCeiling(const Explanation& step) {
  if (step.excess) return Limit::kCeilingExceeded;
  if (!step.flops_per_s) return Limit::kNotCounted;
  const std::optional<double> compute = step.ComputeUse(), memory = step.MemoryUse();
  if (!step.bytes_per_s) {
    if (!compute) return Limit::kNoCeilings;
    return compute >= kNearShare ? Limit::kCompute : Limit::kNotCounted;
  }
  if (!compute || !memory) return Limit::kNoCeilings;
  if (std::max(*compute, *memory) < kIdleShare && step.step_s < kShortStepSeconds)
    return Limit::kFixedCosts;
  if (*memory >= kNearShare && *memory > kMemoryLead * *compute) return Limit::kMemory;
  return *compute >= kNearShare ? Limit::kCompute : Limit::kNoneNear;
}

// Returns the first limit that applies, and notes its evidence in the step.
Limit FindLimit(const RunList& runs, const RankList& ranks, Explanation& step) {
  if (const std::optional<store::Throttling> throttling = FindThrottling(runs)) {
    step.throttling = *throttling;
    return Limit::kThrottling;
  }
  const std::optional<double> input = step.Share(Phase::kInput),
                              update = step.Share(Phase::kUpdate),
                              own_code = step.Share(Phase::kOwnCode);
  const bool is_script = step.row->work == Work::kScript;
  const bool slow_optimizer = update > kOptimizerShare && update >= std::max(input, own_code);
  const bool slow_code = own_code > kOwnCodeShare && own_code > std::max(input, update);
  if (!slow_optimizer && !slow_code) {
    if ((step.input_wait || is_script) && input > kWaitingShare) return Limit::kInputWait;
    if (!step.input_wait && !runs.back()->replays_graph && input > kBatchingShare)
      return Limit::kBatching;
  }
  if (HasStraggler(ranks, step)) return Limit::kStraggler;
  if (step.Share(Phase::kCommunication) > kCommunicationShare) return Limit::kCommunication;
  if (slow_code) return Limit::kOwnCode;
  // A script's optimizer may keep the host busy by itself, which then is no matter of launches.
  if (slow_optimizer && is_script) return Limit::kOptimizer;
  if (step.host_step_s >= kLaunchingShare * step.step_s) return Limit::kKernelLaunches;
  return slow_optimizer ? Limit::kOptimizer : FindCeiling(step);
}

Explanation ExplainCase(const CaseRow& row, const RunList& runs, const RankList& ranks,
                        const std::vector<store::CeilingRow>& ceilings) {
  const double train_s = *Mean(runs, &RunRow::train_s);
  const double cudnn_share = Mean(ranks, &RankRow::cudnn_share).value_or(0);
  Explanation step{.row = &row,
                   .runs = std::ssize(runs),
                   .step_s = train_s / *Mean(runs, &RunRow::steps),
                   .host_step_s = Mean(ranks, &RankRow::host_step_s),
                   .peaks = PeaksFor(row, *runs.back(), ceilings, cudnn_share)};
  // It comes from single steps on an idle device, which can be slower than steps in a row.
  if (step.host_step_s > step.step_s) step.host_step_s = step.step_s;
  if (row.flops_per_sample) {
    const double flops = row.unmasked_flops_per_sample.value_or(*row.flops_per_sample);
    step.flops_per_s = flops * *Mean(runs, &RunRow::samples) / train_s / row.ranks;
  }
  step.bytes_per_s = Over(Mean(ranks, &RankRow::traffic_per_step), step.step_s);
  Words nodes;
  for (const RankList& node : GroupBy(ranks, &RankRow::node)) nodes.push_back(*node[0]->node);
  step.nodes = Join(nodes, ",");
  if (step.ComputeUse() > kMostOfPeak) {
    step.excess = step.ComputeUse();
    step.peaks.flops_per_s.reset();
  }
  SplitUp(ranks, step);
  step.loader = LoaderOf(ranks, step);
  step.limit = FindLimit(runs, ranks, step);
  return step;
}

}  // namespace

run::Precision CeilingPrecision(const CaseRow& row) {
  if (const auto profiled = FromName<run::Precision>(*row.product_type)) return *profiled;
  return row.requested_precision.value_or(
      FromName<run::Precision>(*row.precision).value_or(run::Precision::kFp32));
}

std::vector<Explanation> Explain(const std::map<Text, CaseList>& cases_by_id, const RunList& runs,
                                 const std::vector<RankRow>& ranks,
                                 const std::vector<store::CeilingRow>& ceilings,
                                 const std::vector<RunMetricRow>& details) {
  auto details_by_run = IndexBy(RefsTo(details), &RunMetricRow::run_id);
  auto by_run = IndexBy(RefsTo(ranks), &RankRow::run_id);
  const auto has_steps = [](const RunRow& run) {
    return run.samples > 0 && run.steps > 0 && run.train_s;
  };
  std::vector<Explanation> explained;
  for (const RunList& own_runs : GroupBy(Where(runs, has_steps), &RunRow::case_id)) {
    const auto found = cases_by_id.find(own_runs[0]->case_id);
    if (found == cases_by_id.end() || !RunsModel(*found->second[0])) continue;
    RankList own_ranks;
    Refs<RunMetricRow> own_details;
    for (const RunRow* run : own_runs) {
      std::ranges::copy(by_run[run->run_id], std::back_inserter(own_ranks));
      std::ranges::copy(details_by_run[run->run_id], std::back_inserter(own_details));
    }
    Explanation& step =
        explained.emplace_back(ExplainCase(*found->second[0], own_runs, own_ranks, ceilings));
    step.operators = DetailsOf(own_details, "operator:");
    step.waits = DetailsOf(own_details, "wait:");
  }
  return explained;
}

ExplanationsByCase ByCase(const std::vector<Explanation>& explained) {
  ExplanationsByCase by_case;
  for (const Explanation& step : explained) by_case[step.row] = &step;
  return by_case;
}

}  // namespace trainbench::analysis
