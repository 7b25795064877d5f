#include "coordinator/client/analysis/findings.h"

#include <fmt/format.h>

#include <algorithm>

#include "common/base/text.h"
#include "coordinator/client/analysis/sweeps.h"
#include "coordinator/client/analysis/wording.h"

namespace trainbench::analysis {
namespace {

// More sentences of one sort would bury the others; the tables hold the rest.
constexpr size_t kMostOfOneSort = 4;

double Speed(const Record& of) { return of.Number("speedup"); }

std::string RateText(const Record& of) {
  if (const auto seconds = of.Find("time_to_accuracy"))
    return DurationText(*seconds) + " to the accuracy";
  return analysis::RateText(of.Text("workload"), Rate(of));
}

Estimate SpeedUp(const Record& of) {
  Estimate estimate{of.Number("speedup")};
  if (of.Find("speedup_low"))
    estimate.interval = {of.Number("speedup_low"), of.Number("speedup_high")};
  return estimate;
}

// Sets the fastest against the baseline, or if that is the fastest, the second against it.
std::string Fastest(Records rivals, const std::string& work) {
  std::ranges::stable_sort(rivals, std::greater(), Speed);
  const Words labels = Labels(rivals);
  const CaseIds ids(rivals);
  const auto name = [&](size_t i) { return ids.Of(rivals[i]) + " (" + labels[i] + ")"; };
  const size_t baseline =
      std::ranges::find(rivals, Cell("baseline"), [](const Record& of) { return of["verdict"]; }) -
      rivals.begin();
  const size_t other = baseline == 0 ? 1 : 0;
  if (rivals[other].Text("verdict") == "no clear difference") {
    return fmt::format("{}: there is no clear difference between {} and {}, which reach {} and {}.",
                       work, name(other), name(baseline), RateText(rivals[other]),
                       RateText(rivals[baseline]));
  }
  std::string start = fmt::format("{}: {} is fastest, at {}", work, name(0), RateText(rivals[0]));
  const auto lead = RateRatio(rivals[0], rivals[1]).interval;
  if (baseline > 1 && !rivals[0].Find("time_to_accuracy") && lead && lead->low <= 1)
    start += " (but not clearly ahead of " + ids.Of(rivals[1]) + ")";
  return baseline == 0
             ? fmt::format("{}; {} is {} as fast.", start, name(1), TimesText(SpeedUp(rivals[1])))
             : fmt::format("{}, which is {} as fast as {}.", start, TimesText(SpeedUp(rivals[0])),
                           name(baseline));
}

Words OfWorks(const Records& measured, const Table& explained) {
  const std::vector<Records> works = GroupBy(Where(measured, Speed), {"baseline_case_id"});
  std::map<Cell, int> works_of;
  for (const Records& rivals : works) ++works_of[rivals[0]["workload"]];
  Words findings;
  for (const Records& rivals : works) {
    const Record best = std::ranges::max(rivals, {}, Speed);
    const bool is_one_of_family = works_of[best["workload"]] > 1;
    std::string work = best.Text("workload");
    if (is_one_of_family) {
      for (const auto& [key, value] : ParametersOf(best)) work += " " + key + "=" + value;
      if (best["data"] != Cell()) work += " on " + best.Text("data");
      if (best.Text("task") == "infer") work += ", inference";
    }
    if (rivals.size() == 1 && is_one_of_family && works.size() > kMostOfOneSort) continue;
    findings.push_back(rivals.size() > 1 ? Fastest(rivals, work)
                                         : fmt::format("{} reaches {} on {}.", work, RateText(best),
                                                       best.Text("hardware")));
    const Records step = Where(RecordsOf(explained), "case_id", best["case_id"]);
    if (!step.empty() && step.front().Text("limit") != "unknown") {
      findings.back() += fmt::format(" The limit of {} is {}: {}.", CaseIds(rivals).Of(best),
                                     step.front().Text("limit"), step.front().Text("evidence"));
    }
    if (findings.size() == kMostOfOneSort) break;
  }
  return findings;
}

Words OfTuning(const Records& measured) {
  Words findings;
  for (const Records& family : GroupBy(measured, {"workload"})) {
    std::vector<Estimate> gains;
    for (const Records& pair : AlikeBut(family, {"tuning"})) {
      const Records stock = Where(pair, "tuning", "stock"), tuned = Where(pair, "tuning", "tuned");
      if (!stock.empty() && !tuned.empty()) gains.push_back(RateRatio(tuned[0], stock[0]));
    }
    if (gains.empty()) continue;
    const auto [least, most] = std::ranges::minmax(gains, {}, &Estimate::value);
    findings.push_back(fmt::format(
        "{}: on the same hardware, the tuned loop is {} as fast as the stock one.",
        family.front().Text("workload"),
        gains.size() == 1 ? TimesText(most)
                          : fmt::format("{:.2f} to {:.2f} times", least.value, most.value)));
  }
  return findings;
}

Words OfPrecision(const Records& measured) {
  Words findings;
  for (const Records& family : GroupBy(measured, {"workload", "hardware", "device"})) {
    std::map<std::string, std::vector<Estimate>> gains;
    for (const Records& alike : AlikeBut(family, {"precision", "requested_precision"})) {
      const Records single = Where(alike, "requested_precision", "fp32");
      for (const Record& of : single.empty() ? single : alike) {
        if (of["precision"] != single[0]["precision"])
          gains[of.Text("precision")].push_back(RateRatio(of, single[0]));
      }
    }
    for (const auto& [precision, ratios] : gains) {
      const auto [least, most] = std::ranges::minmax(ratios, {}, &Estimate::value);
      const bool unclear = std::ranges::none_of(ratios, [](const Estimate& ratio) {
        return ratio.interval && (ratio.interval->low > 1 || ratio.interval->high < 1);
      });
      const Record& first = family.front();
      findings.push_back(fmt::format(
          "{}: on the {}, {} is {} as fast as fp32{}.", first.Text("workload"),
          first.Text("device_name"), precision,
          ratios.size() == 1 ? TimesText(most)
                             : fmt::format("{:.2f} to {:.2f} times", least.value, most.value),
          unclear ? ", which is no clear difference" : ""));
    }
  }
  return findings;
}

Words OfScaling(const Records& measured) {
  Words findings;
  const CaseIds ids(measured);
  const auto scales = [](const Record& of) { return of.Find("scaling_efficiency").has_value(); };
  for (const Records& family :
       GroupBy(Where(measured, scales), {"work_hash", "hardware", "device"})) {
    const Record of =
        std::ranges::max(family, {}, [](const Record& r) { return r.Number("ranks"); });
    findings.push_back(fmt::format("{} on {} ranks ({}) scales with an efficiency of {}.",
                                   of.Text("workload"), of.Text("ranks"), ids.Of(of),
                                   PercentText(of.Number("scaling_efficiency"))));
  }
  return findings;
}

}  // namespace

Words Findings(const Table& compared, const Table& explained) {
  const Records cases = RecordsOf(compared), measured = Measured(cases);
  Words findings;
  for (Words sort : {OfWorks(measured, explained), OfTuning(measured), OfPrecision(measured),
                     OfScaling(measured), SweepFindings(compared)}) {
    sort.resize(std::min(sort.size(), kMostOfOneSort));
    std::ranges::move(sort, std::back_inserter(findings));
  }
  const Records unfinished = Unfinished(cases);
  if (!unfinished.empty()) {
    findings.push_back(fmt::format("{} of {} cases {} not fully measured.", unfinished.size(),
                                   cases.size(), unfinished.size() == 1 ? "is" : "are"));
  }
  return findings;
}

std::map<std::string, std::string> GpusWithoutGain(const Records& cases) {
  std::map<std::string, std::string> sentences;
  const Records measured = Measured(cases);
  const CpuRivals rivals(measured);
  const CaseIds ids(cases);
  for (const Record& gpu : Where(measured, OnGpu)) {
    const Record* cpu = rivals.Of(gpu);
    if (cpu == nullptr) continue;
    const Estimate ratio = RateRatio(gpu, *cpu);
    if (ratio.IsAbove(1) || ratio.value > 1.25) continue;
    sentences[gpu.Text("case_id")] =
        fmt::format("That is why the {} is no faster than the CPU of {}: {} as fast.",
                    gpu.Text("device_name"), ids.Of(*cpu), TimesText(ratio));
  }
  return sentences;
}

}  // namespace trainbench::analysis
