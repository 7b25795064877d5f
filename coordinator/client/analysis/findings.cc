#include "coordinator/client/analysis/findings.h"

#include <ranges>

#include "coordinator/client/analysis/explanation_text.h"
#include "coordinator/client/analysis/sweeps.h"
#include "coordinator/client/analysis/wording.h"

namespace trainbench::analysis {
namespace {

// More sentences of one sort would bury the others. The tables hold the rest.
constexpr size_t kMostOfOneSort = 4;

std::string SpeedText(const CaseRow* row, const ComparedCases& compared) {
  if (const auto seconds = compared[row].time_to_accuracy)
    return DurationText(*seconds) + " to the accuracy";
  return RateText(row->work, *row->samples_per_s);
}

std::string RangeText(const std::vector<Estimate>& ratios) {
  const auto [least, most] = std::ranges::minmax(ratios, {}, &Estimate::value);
  if (ratios.size() == 1) return TimesText(most);
  return Concat(FormatFixed(least.value, 2), " to ", FormatFixed(most.value, 2), " times");
}

// Sets the first of the rivals against the baseline, or if that is the first, the second.
std::string AboutFastest(const CaseList& rivals, const ComparedCases& compared) {
  const Words labels = Labels(rivals);
  const CaseIds ids(rivals);
  const auto name = [&](size_t i) { return ids.Of(rivals[i]) + " (" + labels[i] + ")"; };
  const auto speed = [&](size_t i) { return SpeedText(rivals[i], compared); };
  const size_t baseline = std::ranges::find(rivals, compared[rivals[0]].baseline) - rivals.begin();
  const size_t other = baseline == 0 ? 1 : 0;
  if (compared[rivals[other]].verdict == Verdict::kNoClearDifference) {
    return Concat("there is no clear difference between ", name(other), " and ", name(baseline),
                  ", which reach ", speed(other), " and ", speed(baseline), ".");
  }
  if (compared[rivals[other]].verdict == Verdict::kNoInterval) {
    return Concat(name(other), " reaches ", speed(other), " and ", name(baseline), ' ',
                  speed(baseline), ", but one run cannot tell which is faster.");
  }
  std::string start = name(0) + " is fastest, at " + speed(0);
  const auto lead = RateRatio(*rivals[0], *rivals[1]).interval;
  if (baseline > 1 && !compared[rivals[0]].time_to_accuracy && lead && lead->low <= 1)
    start += " (but not clearly ahead of " + ids.Of(rivals[1]) + ")";
  const std::string times = TimesText(*compared[rivals[other]].speedup);
  return baseline == 0 ? Concat(start, "; ", name(1), " is ", times, " as fast.")
                       : Concat(start, ", which is ", times, " as fast as ", name(baseline), ".");
}

Words AboutWorks(const ComparedCases& compared, const ExplanationsByCase& explained) {
  const std::vector<CaseList> works =
      GroupBy(Where(compared.cases, [&](const CaseRow& row) { return compared[&row].speedup; }),
              [&](const CaseRow& row) { return compared[&row].baseline; });
  std::map<Text, int> works_by_workload;
  for (const CaseList& rivals : works) ++works_by_workload[rivals[0]->workload];
  Words findings;
  for (CaseList rivals : works) {
    std::ranges::stable_sort(rivals, std::greater(),
                             [&](const CaseRow* row) { return compared[row].speedup->value; });
    const CaseRow* best = rivals[0];
    std::string work = *best->workload;
    if (works_by_workload[best->workload] > 1) {
      if (rivals.size() == 1 && works.size() > kMostOfOneSort) continue;
      for (const auto& [key, value] : ParametersOf(*best)) work += " " + key + "=" + value;
      if (const Text data(SettingOf(*best, Axis::kData)); data) work += " on " + *data;
      if (best->task == run::Task::kInfer) work += ", inference";
    }
    findings.push_back(rivals.size() > 1 ? work + ": " + AboutFastest(rivals, compared)
                                         : Concat(work, " reaches ", SpeedText(best, compared),
                                                  " on ", best->hardware, "."));
    if (explained.contains(best) && explained.at(best)->IsLimitKnown()) {
      const Explanation& step = *explained.at(best);
      findings.back() += Concat(" The limit of ", CaseIds(rivals).Of(best), " is ",
                                LimitText(step.limit), ": ", Evidence(step), ".");
    }
    if (findings.size() == kMostOfOneSort) break;
  }
  return findings;
}

Words AboutTuning(const CaseList& measured) {
  Words findings;
  for (const CaseList& family : GroupBy(measured, &CaseRow::workload)) {
    std::vector<Estimate> gains;
    for (const CaseList& pair : AlikeBut(family, {Axis::kTuning})) {
      const CaseList stock = Where(pair, &CaseRow::tuning, run::Tuning::kStock);
      const CaseList tuned = Where(pair, &CaseRow::tuning, run::Tuning::kTuned);
      if (!stock.empty() && !tuned.empty()) gains.push_back(RateRatio(*tuned[0], *stock[0]));
    }
    if (gains.empty()) continue;
    findings.push_back(Concat(family[0]->workload, ": on the same hardware, the tuned loop is ",
                              RangeText(gains), " as fast as the stock one."));
  }
  return findings;
}

Words AboutPrecision(const CaseList& measured) {
  const auto place = [](const CaseRow& row) {
    return std::tie(row.workload, row.hardware, row.device);
  };
  Words findings;
  for (const CaseList& family : GroupBy(measured, place)) {
    std::map<Text, std::vector<Estimate>> gains;
    for (const CaseList& alike : AlikeBut(family, {Axis::kPrecision})) {
      const CaseList single = Where(alike, &CaseRow::requested_precision, run::Precision::kFp32);
      for (const CaseRow* row : alike) {
        if (!single.empty() && row->precision != single[0]->precision)
          gains[row->precision].push_back(RateRatio(*row, *single[0]));
      }
    }
    for (const auto& [precision, ratios] : gains) {
      const bool unclear = std::ranges::none_of(ratios, [](const Estimate& ratio) {
        return ratio.interval && (ratio.interval->low > 1 || ratio.interval->high < 1);
      });
      findings.push_back(Concat(family[0]->workload, ": on the ", family[0]->device_name, ", ",
                                precision, " is ", RangeText(ratios), " as fast as fp32",
                                unclear ? ", which is no clear difference." : "."));
    }
  }
  return findings;
}

Words AboutScaling(const CaseList& measured, const ComparedCases& compared) {
  const auto scales = [&](const CaseRow& row) { return compared[&row].scaling_efficiency; };
  const auto place = [](const CaseRow& row) {
    return std::tie(row.work_hash, row.hardware, row.device);
  };
  const CaseIds ids(measured);
  Words findings;
  for (const CaseList& group : GroupBy(Where(measured, scales), place)) {
    const CaseRow* largest = std::ranges::max(group, {}, &CaseRow::ranks);
    findings.push_back(Concat(largest->workload, " on ", largest->ranks, " ranks (",
                              ids.Of(largest), ") scales with an efficiency of ",
                              PercentText(*scales(*largest)), "."));
  }
  return findings;
}

}  // namespace

Words Findings(const ComparedCases& compared, const ExplanationsByCase& explained) {
  const CaseList measured = Measured(compared.cases);
  Words findings;
  for (Words sort :
       {AboutWorks(compared, explained), AboutTuning(measured), AboutPrecision(measured),
        AboutScaling(measured, compared), SweepFindings(compared.cases)}) {
    sort.resize(std::min(sort.size(), kMostOfOneSort));
    std::ranges::move(sort, std::back_inserter(findings));
  }
  if (const size_t unfinished = Unfinished(compared.cases).size(); unfinished > 0) {
    findings.push_back(Concat(unfinished, " of ", compared.cases.size(), " cases ",
                              unfinished == 1 ? "is" : "are", " not fully measured."));
  }
  return findings;
}

Words UnrankedNotes(const CaseList& cases) {
  const CaseIds ids(cases);
  Words notes;
  const CaseList unsteady = Where(cases, &CaseRow::unsteady_runs);
  for (const CaseRow* row : unsteady | std::views::take(kMostOfOneSort)) {
    notes.push_back(Concat(
        ids.Of(row),
        row->runs == 0 ? " is unsteady, and not ranked"
                       : Concat(" was unsteady in ", row->unsteady_runs, " of ",
                                row->runs + row->unsteady_runs, " runs, which its rate leaves out"),
        ": ", row->unsteady_detail));
  }
  if (unsteady.size() > kMostOfOneSort)
    notes.back() += Concat(" (and likewise ", unsteady.size() - kMostOfOneSort, " more)");
  for (const CaseList& script : GroupBy(Measured(cases), &CaseRow::workload)) {
    Words versions;
    for (const CaseList& alike : GroupBy(script, &CaseRow::modules_hash)) {
      const std::string more = alike.size() > 1 ? Concat(" and ", alike.size() - 1, " more") : "";
      const Text& hash = alike[0]->modules_hash;
      versions.push_back(Concat(hash ? ShortHash(hash) : "none", " in ", ids.Of(alike[0]), more));
    }
    if (versions.size() < 2) continue;
    notes.push_back(
        Concat("the cases of ", script[0]->workload,
               " are ranked apart, since the modules of your own that it imported differ: ",
               Join(versions, "; ")));
  }
  return notes;
}

std::map<const CaseRow*, std::string> GpusWithoutGain(const CaseList& cases) {
  std::map<const CaseRow*, std::string> sentences;
  const CaseList measured = Measured(cases);
  auto rivals = FastestOnCpu(measured);
  const CaseIds ids(cases);
  for (const CaseRow* gpu : Where(measured, OnGpu)) {
    const CaseRow* cpu = rivals[TrainingKey(*gpu)];
    if (cpu == nullptr) continue;
    const Estimate ratio = RateRatio(*gpu, *cpu);
    if (ratio.IsAbove(1) || ratio.value > 1.25) continue;
    sentences[gpu] = Concat("That is why the ", gpu->device_name, " is no faster than the CPU of ",
                            ids.Of(cpu), ": ", TimesText(ratio), " as fast.");
  }
  return sentences;
}

}  // namespace trainbench::analysis
