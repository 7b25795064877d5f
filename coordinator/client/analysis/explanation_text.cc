#include "coordinator/client/analysis/explanation_text.h"

#include <cmath>

#include "coordinator/client/analysis/step_details.h"
#include "coordinator/client/analysis/utilisation.h"
#include "coordinator/client/analysis/wording.h"

namespace trainbench::analysis {

namespace {

std::string LoaderText(const Loader& loader, const CaseRow& row) {
  std::string text = Concat("about ", Counted(loader.needed, "loader worker"),
                            " would keep up, and the script has ", loader.workers);
  if (!row.threads || *row.threads >= loader.NeededCores()) return text;
  return Concat(text, ". Unless they mostly wait for storage, they and the script need ",
                loader.NeededCores(), " cores, and the run has too few: only ", *row.threads);
}

std::string InputAdvice(const Explanation& step) {
  if (step.row->work != Work::kScript) {
    return SettingOf(*step.row, Axis::kData) == "synthetic"
               ? "the host makes batches more slowly than they are used"
               : "keep the cache on a local disk. Synthetic data shows the gain";
  }
  return step.loader && step.loader->needed > step.loader->workers
             ? LoaderText(*step.loader, *step.row)
             : "load batches ahead in other processes, as a DataLoader's workers do, and repeat";
}

std::string UseText(const Explanation& step) {
  const CaseRow& row = *step.row;
  // Beside an MFU, the peak is what that is a share of.
  const bool by_matmul = row.mfu && !step.peaks.is_that_of_mfu;
  const std::string type = row.product_type ? *row.product_type : Name(CeilingPrecision(row));
  std::string text = Concat("it reaches ", PercentText(*step.ComputeUse()),
                            by_matmul ? " of matmul's FLOP/s" : " of the peak FLOP/s",
                            row.requested_precision && !row.product_type ? "" : " in " + type);
  if (!step.MemoryUse()) return text;
  return Concat(text, ", and its tensors would take ", PercentText(*step.MemoryUse()),
                " of the memory bandwidth without caching");
}

// Where no limit is named, this is what the evidence does show. It continues a sentence.
std::string PartsText(const Explanation& step) {
  std::vector<Phase> phases = AllValues<Phase>();
  std::erase_if(phases, [&](Phase phase) { return step.Share(phase) < kSmallShare; });
  std::ranges::stable_sort(phases, std::greater(), [&](Phase phase) { return step.Share(phase); });
  Words parts;
  for (const Phase phase : phases) {
    parts.push_back(Concat(Heading(Name(phase)), parts.empty() ? " takes " : " ",
                           PercentText(*step.Share(phase))));
  }
  std::string text =
      parts.empty() ? "" : Concat(". Of its ", DurationText(step.step_s), " step, ", Listed(parts));
  if (step.host_step_s)
    text += ". The host launches the kernels in " + DurationText(*step.host_step_s);
  if (!step.operators.empty()) {
    text += Concat(". Its costliest operator is ", step.operators[0].name, ", with ",
                   DurationText(step.operators[0].value));
  }
  return text;
}

}  // namespace

const char* LimitText(Limit limit) {
  constexpr std::array kTexts = {"throttling",      "input",     "input",    "straggler",
                                 "communication",   "optimizer", "own code", "launch overhead",
                                 "launch overhead", "memory",    "compute",  "unclear",
                                 "unknown",         "unknown",   "unknown"};
  static_assert(kTexts.size() == static_cast<size_t>(Limit::kNoCeilings) + 1);
  return kTexts[static_cast<size_t>(limit)];
}

std::string Evidence(const Explanation& step) {
  const auto share = [&](Phase phase) { return PercentText(*step.Share(phase)) + " of a step"; };
  const CaseRow& row = *step.row;
  switch (step.limit) {
    case Limit::kThrottling:
      return Describe(step.throttling);
    case Limit::kInputWait:
      return Concat("it waits for input during ", share(Phase::kInput), "; ", InputAdvice(step));
    case Limit::kBatching:
      return "putting a batch together takes " + share(Phase::kInput);
    case Limit::kStraggler:
      return Concat("rank ", step.straggler.rank, " on ", step.straggler_node,
                    " computes a step in ", FormatFixed(step.straggler.slowdown, 2),
                    " times the others' time, and they wait for it");
    case Limit::kCommunication:
      if (IsDivided(row)) {
        return Concat("exchanging ",
                      Variant(row).Configuration().tensor_parallel > 1 ? "activations" : "weights",
                      " and gradients adds ", share(Phase::kCommunication),
                      " that computing does not hide");
      }
      return Concat("exchanging ",
                    row.param_count ? FormatBytes(4 * *row.param_count) + " of " : "",
                    "gradients adds ", share(Phase::kCommunication),
                    " that the backward pass does not hide; a larger batch exchanges less often");
    case Limit::kOptimizer:
      return Concat(
          "updating the weights takes ", share(Phase::kUpdate),
          "; a larger batch updates less often",
          row.work == Work::kScript ? ", and an optimizer with fused=True is faster" : "");
    case Limit::kOwnCode:
      return Concat("the script spends ", share(Phase::kOwnCode),
                    " outside its loader, model and optimizer, as on logging or preparing data");
    case Limit::kKernelLaunches:
      return Concat("the host takes ", DurationText(*step.host_step_s),
                    " to launch the kernels of a ", DurationText(step.step_s),
                    " step, so the GPU waits for them, and a faster one would not help");
    case Limit::kFixedCosts:
      return Concat(UseText(step), "; the fixed costs of operators fill its ",
                    DurationText(step.step_s), " step");
    case Limit::kMemory:
    case Limit::kCompute:
      return UseText(step);
    case Limit::kNoneNear:
      return Concat("no ceiling is near, since ", UseText(step), PartsText(step));
    case Limit::kNotCounted:
      return Concat(step.input_wait && *step.input_wait < kSmallShare
                        ? "it hardly waits for input, and "
                        : "",
                    step.ComputeUse() ? UseText(step) + ", but its bytes are not counted"
                                      : "its operations and bytes are not counted",
                    PartsText(step));
    case Limit::kCeilingExceeded:
      return Concat("it reaches ", FormatFixed(*step.excess, 1),
                    " times the peak FLOP/s measured in ", Name(CeilingPrecision(row)),
                    ", so that ceiling may be from a busy device",
                    row.work == Work::kScript && !row.product_type
                        ? ", or the script may use a lower precision"
                        : "");
    case Limit::kNoCeilings:
      break;
  }
  if (step.ComputeUse()) {
    return UseText(step) + ", and the ceiling of this device's memory is not measured yet";
  }
  return "only this device's ceilings can tell compute from memory and launch overhead, and they "
         "are not measured yet";
}

std::string Remark(const Explanation& step) {
  if (!step.loader || step.loader->needed == step.loader->workers ||
      step.limit == Limit::kInputWait)
    return "";
  return Concat("It also waits for input during ", PercentText(*step.input_wait), " of a step; ",
                LoaderText(*step.loader, *step.row), ".");
}

std::string StepNote(const std::vector<Explanation>& explained) {
  // A smaller gap is lost in the rounding of the two figures.
  constexpr double kNoticeable = 0.02;
  const auto differs = [](const Explanation& step) {
    const CaseRow& row = *step.row;
    return row.global_batch && row.samples_per_s &&
           std::abs(*row.samples_per_s * step.step_s / *row.global_batch - 1) > kNoticeable;
  };
  if (std::ranges::none_of(explained, differs)) return "";
  return "The step is the mean of all measured steps. The batch divided by it differs from the "
         "samples/s of `run`, which is the geometric mean over a case's runs, and counts a short "
         "batch as short.";
}

Table Tabulate(const std::vector<Explanation>& explained, const StepAdvice& advice) {
  return TableOf(explained, [&](const Explanation& step) {
    NamedCells cells = {
        {"case_id", step.row->case_id}, {"runs", step.runs}, {"step_s", step.step_s}};
    for (const Phase phase : AllValues<Phase>()) cells.emplace_back(Name(phase), step.Share(phase));
    cells.insert(cells.end(),
                 {{"flops_per_s", step.flops_per_s},
                  {"peak_flops_per_s", step.peaks.flops_per_s},
                  {"flops_utilisation", step.ComputeUse()},
                  {"flops_per_byte", step.FlopsPerByte()},
                  {"peak_bytes_per_s", step.peaks.bytes_per_s},
                  {"memory_utilisation", step.MemoryUse()},
                  {"limit", LimitText(step.limit)},
                  {"evidence", Evidence(step)},
                  {"next", TextOrNull(advice.Next(step).command)},
                  {"tokens_per_s", step.row->tokens_per_s},
                  {"peak_ram_bytes", step.row->peak_ram_bytes},
                  {"peak_device_bytes", step.row->peak_device_bytes},
                  {"loader_workers", step.loader ? Cell(step.loader->workers) : Cell()},
                  {"loader_workers_needed", step.loader ? Cell(step.loader->needed) : Cell()},
                  {"operators", OperatorsAsJson(step)},
                  {"waits", WaitsAsJson(step)},
                  {"mfu", step.row->mfu},
                  {"peak_source", step.row->peak_source}});
    return cells;
  });
}

std::vector<Section> Present(const ExplanationsByCase& explained, const CaseList& cases) {
  const auto describe = [&](const CaseRow* row) {
    const Explanation& step = *explained.at(row);
    NamedCells cells = {{"step", DurationText(step.step_s)}};
    for (const Phase phase : AllValues<Phase>())
      cells.emplace_back(Heading(Name(phase)), Shown(step.Share(phase), PercentText));
    cells.insert(
        cells.end(),
        {{"GFLOP/s", Over(step.flops_per_s, 1e9)},
         {"MFU", Shown(row->mfu, MfuText)},
         {"of matmul", step.peaks.is_that_of_mfu ? Cell() : Shown(step.ComputeUse(), PercentText)},
         {"tokens/s", row->tokens_per_s},
         {"peak memory", PeakMemory(*row)},
         {"limit", LimitText(step.limit)}});
    return cells;
  };
  const auto is_explained = [&](const CaseRow& row) { return explained.contains(&row); };
  std::vector<Section> sections;
  for (const CaseList& family : GroupBy(Where(cases, is_explained), &CaseRow::workload))
    sections.push_back(SectionOf(family, describe));
  return sections;
}

}  // namespace trainbench::analysis
