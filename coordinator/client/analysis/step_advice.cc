#include "coordinator/client/analysis/step_advice.h"

#include <set>

#include "coordinator/client/analysis/wording.h"

namespace trainbench::analysis {
namespace {

using run::Precision;

// A ceiling that a run exceeded is measured again for this long, which a busy moment cannot spoil.
constexpr int kLongCeilingSeconds = 10;

bool WantsCeilings(const Explanation& step) {
  if (run::Refusal({.device = step.row->device}))
    return false;  // The default engine measures them.
  if (step.excess) return step.peaks.seconds < kLongCeilingSeconds;
  return step.flops_per_s && (!step.ComputeUse() || (step.bytes_per_s && !step.MemoryUse()));
}

template <typename Enum>
std::string NamesText(const std::set<Enum>& values) {
  Words names;
  for (const Enum value : values) names.emplace_back(Name(value));
  return Join(names, ",");
}

std::string CommandForCeilings(const Refs<Explanation>& steps) {
  std::set<Device> devices;
  std::set<Precision> precisions;
  std::set<int64_t> threads;
  std::set<std::string> smt, partitions;
  for (const Explanation* step : steps) {
    const CaseRow& row = *step->row;
    devices.insert(row.device.value());
    precisions.insert(CeilingPrecision(row));
    if (OnGpu(row) && CeilingPrecision(row) == Precision::kFp32)
      precisions.insert(Precision::kTf32);
    if (row.in_job) partitions.insert(*row.partition + (row.gpu_type ? ":" : "") + *row.gpu_type);
    if (!OnCpu(row)) continue;  // A GPU's ceilings do not depend on the threads.
    threads.insert(row.threads.value_or(1));
    smt.insert(row.smt ? "on" : "off");
  }
  const bool again =
      std::ranges::any_of(steps, [](auto* step) { return step->excess.has_value(); });
  return Concat("trainbench run matmul memory --device ", NamesText(devices),
                threads.empty() ? "" : " --threads " + Join(threads, ","),
                smt.contains("on") ? " --smt " + Join(smt, ",") : "", " --precision ",
                NamesText(precisions), again ? Concat(" --seconds ", kLongCeilingSeconds) : "",
                partitions.empty() ? "" : " --slurm " + ShellWord(Join(partitions, ",")));
}

int64_t MostThreads(Advisor& advisor, const CaseRow& row) {
  const Variant same(row);
  const std::optional<Capacity> capacity = advisor.CapacityFor(same);
  if (!capacity) return 0;
  return (row.smt ? capacity->hardware_threads : capacity->cores) / same.RanksPerNode();
}

// Each idea gives no advice where it does not apply or does not hold.
using Idea = Advice (*)(Advisor&, const Explanation&);

Advice Check(Advisor& advisor, const Explanation& step) {
  const CaseRow& row = *step.row;
  if (row.site || !advisor.HasNodes(row, Split(*step.nodes, ','))) return {};
  return {Concat("trainbench check", row.by_command ? "" : " --nodelist " + ShellWord(*step.nodes),
                 step.limit == Limit::kThrottling ? " --duration 5m" : "")};
}

Advice Tuned(Advisor& advisor, const Explanation& step) {
  if (step.row->tuning != run::Tuning::kStock) return {};
  return advisor.Offer(Variant(*step.row).With(Axis::kTuning, CellOf(run::Tuning::kTuned)),
                       {{"tuning", "stock,tuned"}});
}

// It takes the first two doublings that fit and have not been run.
Advice LargerBatch(Advisor& advisor, const Explanation& step) {
  const Variant same(*step.row);
  std::vector<int64_t> batches = {same.MicroBatch()};
  if (batches[0] == 0) return {};
  for (int64_t batch = 2 * batches[0]; batches.size() < 3; batch *= 2) {
    const Variant larger = same.WithMicroBatch(batch);
    if (!advisor.CanRun(larger)) break;
    if (advisor.IsNew(larger)) batches.push_back(batch);
  }
  if (batches.size() == 1) return {};
  return advisor.Offer(same.WithMicroBatch(batches.back()), {{"batch", Join(batches, ",")}});
}

// It makes a step larger where a micro-batch cannot grow.
Advice Accumulating(Advisor& advisor, const Explanation& step) {
  const Variant same(*step.row);
  const int64_t count = same.Configuration().accumulate, batch = same.MicroBatch();
  constexpr int64_t kMostCount = 256;
  if (step.row->work != Work::kModel || batch == 0 || count > kMostCount) return {};
  return advisor.Offer(same.With(Axis::kAccumulate, 4 * count).WithMicroBatch(batch),
                       {{"batch", Concat(batch)}, {"accumulate", Concat(count, ',', 4 * count)}});
}

// Tensor-parallel ranks exchange activations, which grow with the batch.
Advice LessTensorParallel(Advisor& advisor, const Explanation& step) {
  const Variant same(*step.row);
  const int64_t size = same.Configuration().tensor_parallel, batch = same.MicroBatch();
  if (size == 1) return {};
  const int64_t less = size % 2 == 0 ? size / 2 : 1;
  return advisor.Offer(same.With(Axis::kTensorParallel, less).WithMicroBatch(batch),
                       {{"tensor-parallel", Concat(less, ',', size)}, {"batch", Concat(batch)}});
}

Advice MoreThreads(Advisor& advisor, const Explanation& step) {
  const CaseRow& row = *step.row;
  const int64_t most = MostThreads(advisor, row);
  if (!row.threads || most <= *row.threads) return {};
  return advisor.Offer(Variant(row).With(Axis::kThreads, most),
                       {{"threads", Concat(*row.threads, ',', most)}});
}

Advice MoreCores(Advisor& advisor, const Explanation& step) {
  return OnCpu(*step.row) ? MoreThreads(advisor, step) : Advice();
}

Advice SyntheticData(Advisor& advisor, const Explanation& step) {
  return advisor.Offer(Variant(*step.row).With(Axis::kData, "synthetic"), {{"data", "synthetic"}});
}

// No command can make this edit.
std::string EditForWorkers(const Explanation& step) {
  if (!step.loader)
    return "give the script a DataLoader with num_workers above 0, and run it again";
  const int64_t cores = step.loader->NeededCores();
  return Concat(
      "give the script's DataLoader num_workers=", step.loader->needed, ", and run it again",
      step.row->threads.value_or(cores) < cores ? Concat(" where a rank can have ", cores, " cores")
                                                : "");
}

// Without a key of --set for them, only an edit gives a script workers, which then need cores.
Advice MoreWorkers(Advisor& advisor, const Explanation& step) {
  const CaseRow& row = *step.row;
  const std::optional<Loader>& loader = step.loader;
  const int64_t cores =
      std::min(MostThreads(advisor, row), loader ? loader->NeededCores() : INT64_MAX);
  Variant variant(row);
  Changes changes;
  if (row.threads && cores > *row.threads) {
    variant = variant.With(Axis::kThreads, cores);
    changes.emplace_back("threads", Concat(cores));
  }
  auto parameters = ParametersOf(row);
  for (auto& [key, value] : parameters) {
    if (!loader || ParseNumber<int64_t>(value) != loader->workers || !GivesWorkers(row, key))
      continue;
    value = Concat(loader->needed);
    changes.emplace(changes.begin(), "set", Concat(key, '=', loader->workers, ',', value));
    if (loader->needed <= loader->workers) return {};
    return advisor.Offer(variant.With(Axis::kParameters, ParametersText(parameters)), changes);
  }
  if (!changes.empty() && advisor.IsNew(variant)) {
    if (Advice advice = advisor.OfferAfterEditing(variant, changes)) return advice;
  }
  return {.words = EditForWorkers(step)};
}

// Other agents write traces only where they were told to, which they do not report.
Advice Trace(Advisor& advisor, const Explanation& step) {
  const CaseRow& row = *step.row;
  if (row.work != Work::kScript || row.traced || (!row.by_command && !row.in_job)) return {};
  return advisor.Repeat(row, {{"repeat", "1"}, {"trace", "trace.json"}});
}

Advice HalfPrecision(Advisor& advisor, const Explanation& step) {
  const CaseRow& row = *step.row;
  // A script takes a precision only through its placeholder.
  if (OnCpu(row) || !row.requested_precision || IsHalf(*row.requested_precision) ||
      IsHalf(CeilingPrecision(row))) {
    return {};
  }
  return advisor.Offer(
      Variant(row).With(Axis::kPrecision, CellOf(Precision::kBf16)),
      {{"precision", Concat(Name(*row.requested_precision), ',', Name(Precision::kBf16))}});
}

Advice Gpu(Advisor& advisor, const Explanation& step) {
  return OnCpu(*step.row) ? advisor.OfferOnGpu(*step.row) : Advice();
}

Advice MoreGpus(Advisor& advisor, const Explanation& step) {
  const CaseRow& row = *step.row;
  const Variant same(row);
  const std::optional<Capacity> capacity = advisor.CapacityFor(same);
  if (!OnGpu(row) || !capacity || !MayHaveMoreRanks(row)) return {};
  // A Slurm job sees only the GPUs that it asked for.
  const int64_t own = same.RanksPerNode(), more = row.in_job ? 2 * own : capacity->gpus;
  if (more <= own) return {};
  Variant variant = same.With(Axis::kRanks, more * row.node_count);
  Changes changes = {{"ranks-per-node", Concat(own, ',', more)}};
  if (const int64_t batch = same.MicroBatch(); batch > 0) {
    variant = variant.WithMicroBatch(batch);
    changes.emplace_back("batch", Concat(batch));
  }
  return advisor.Offer(variant, changes);
}

// The most promising comes first.
std::vector<Idea> IdeasFor(const Explanation& step) {
  switch (step.limit) {
    case Limit::kThrottling:
    case Limit::kStraggler:
      return {Check};
    case Limit::kInputWait:
      if (step.row->work == Work::kScript) return {MoreWorkers};
      return {SyntheticData, Tuned, MoreThreads};
    case Limit::kBatching:
      return {Tuned, MoreThreads};
    case Limit::kOwnCode:
      return {Trace, LargerBatch};
    case Limit::kOptimizer:
      return {Tuned, LargerBatch, Accumulating};
    case Limit::kCommunication:
      // Sharded ranks also exchange weights or gradients in each micro-batch.
      if (IsDivided(*step.row)) return {LessTensorParallel, LargerBatch};
      return {LargerBatch, Accumulating};
    case Limit::kKernelLaunches:
    case Limit::kFixedCosts:
      return {Tuned, LargerBatch};
    case Limit::kMemory:
      return {Tuned, HalfPrecision, LargerBatch, Gpu};
    case Limit::kCompute:
      return {Tuned, HalfPrecision, Gpu, MoreGpus, MoreCores, LargerBatch};
    case Limit::kNoneNear:
    case Limit::kNotCounted:
    case Limit::kCeilingExceeded:
    case Limit::kNoCeilings:
      break;
  }
  return {Tuned, LargerBatch, HalfPrecision, MoreCores};
}

}  // namespace

StepAdvice::StepAdvice(Advisor& advisor, const std::vector<Explanation>& explained)
    : advisor_(advisor) {
  const auto can_measure = [&](const Explanation& step) {
    if (!WantsCeilings(step) || step.row->site) return false;
    const Variant alone = Variant(*step.row).With(Axis::kNodes, 1).With(Axis::kRanks, 1);
    return advisor.CapacityFor(alone).has_value();
  };
  const auto in_job = [](const Explanation& step) { return step.row->in_job; };
  for (const auto& [key, steps] : IndexBy(Where(RefsTo(explained), can_measure), in_job))
    ceiling_commands_[key] = CommandForCeilings(steps);
}

Advice StepAdvice::Next(const Explanation& step) const {
  const CaseRow& row = *step.row;
  const bool lacks_them = step.limit == Limit::kNoCeilings || step.limit == Limit::kCeilingExceeded;
  if (lacks_them && WantsCeilings(step)) {
    if (row.site) return {.words = Concat("run matmul and memory at ", row.site)};
    if (ceiling_commands_.contains(row.in_job)) return {ceiling_commands_.at(row.in_job)};
  }
  for (const Idea idea : IdeasFor(step)) {
    if (Advice advice = idea(advisor_, step)) return advice;
  }
  return {};
}

}  // namespace trainbench::analysis
