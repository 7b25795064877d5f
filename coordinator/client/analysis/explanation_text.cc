#include "coordinator/client/analysis/explanation_text.h"

#include "coordinator/client/analysis/wording.h"

namespace trainbench::analysis {

const char* LimitText(Limit limit) {
  constexpr std::array kTexts = {"throttling",    "input",           "input",           "straggler",
                                 "communication", "launch overhead", "launch overhead", "memory",
                                 "compute",       "unknown",         "unknown"};
  static_assert(kTexts.size() == static_cast<size_t>(Limit::kNoCeilings) + 1);
  return kTexts[static_cast<size_t>(limit)];
}

std::string Evidence(const Explanation& step) {
  const auto share = [&](Phase phase) { return PercentText(*step.Share(phase)) + " of a step"; };
  const auto use = [&] {
    return Concat("it reaches ", PercentText(*step.ComputeUse()),
                  " of the peak FLOP/s, and its tensors would take ",
                  PercentText(*step.MemoryUse()), " of the memory bandwidth if no cache held them");
  };
  switch (step.limit) {
    case Limit::kThrottling:
      return Describe(step.throttling);
    case Limit::kInputWait:
      return Concat("it waits for input during ", share(Phase::kInput),
                    step.row->work == Work::kScript
                        ? "; give the loader more workers or decode ahead, and repeat"
                        : "; keep the cache on a local disk. Synthetic data shows the gain");
    case Limit::kBatching:
      return "putting a batch together takes " + share(Phase::kInput);
    case Limit::kStraggler:
      return Concat("rank ", step.straggler.rank, " on ", step.straggler_node,
                    " computes a step in ", FormatFixed(step.straggler.slowdown, 2),
                    " times the others' time, and they wait for it");
    case Limit::kCommunication:
      return Concat("exchanging ", FormatBytes(4 * step.row->param_count.value_or(0)),
                    " of gradients adds ", share(Phase::kCommunication),
                    " that the backward pass does not hide; a larger batch exchanges less often");
    case Limit::kKernelLaunches:
      return Concat("the host takes ", DurationText(*step.host_step_s),
                    " to launch the kernels of a ", DurationText(step.step_s),
                    " step, so the GPU waits for them, and a faster one would not help");
    case Limit::kFixedCosts:
      return Concat(use(), "; the fixed costs of operators fill its ", DurationText(step.step_s),
                    " step");
    case Limit::kMemory:
    case Limit::kCompute:
      return use();
    case Limit::kNotCounted:
      return Concat(step.input_wait ? "it hardly waits for input, and " : "",
                    "its operations and bytes are not counted");
    case Limit::kNoCeilings:
      break;
  }
  return "only this device's ceilings can tell compute from memory and launch overhead, and they "
         "are not measured yet";
}

Table Tabulate(const std::vector<Explanation>& explained, Advisor& advisor) {
  return TableOf(explained, [&](const Explanation& step) {
    NamedCells cells = {
        {"case_id", step.row->case_id}, {"runs", step.runs}, {"step_s", step.step_s}};
    for (const Phase phase : AllValues<Phase>()) cells.emplace_back(Name(phase), step.Share(phase));
    cells.insert(cells.end(), {{"flops_per_s", step.flops_per_s},
                               {"peak_flops_per_s", step.peaks.flops_per_s},
                               {"flops_utilisation", step.ComputeUse()},
                               {"flops_per_byte", step.FlopsPerByte()},
                               {"peak_bytes_per_s", step.peaks.bytes_per_s},
                               {"memory_utilisation", step.MemoryUse()},
                               {"limit", LimitText(step.limit)},
                               {"evidence", Evidence(step)},
                               {"next", advisor.Next(step)}});
    return cells;
  });
}

std::vector<Section> Present(const ExplanationsByCase& explained, const CaseList& cases) {
  const auto describe = [&](const CaseRow* row) {
    const Explanation& step = *explained.at(row);
    NamedCells cells = {{"step", DurationText(step.step_s)}};
    for (const Phase phase : AllValues<Phase>())
      cells.emplace_back(Name(phase), Shown(step.Share(phase), PercentText));
    cells.insert(cells.end(), {{"GFLOP/s", Over(step.flops_per_s, 1e9)},
                               {"of peak", Shown(step.ComputeUse(), PercentText)},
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
