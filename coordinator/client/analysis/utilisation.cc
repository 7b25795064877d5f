#include "coordinator/client/analysis/utilisation.h"

#include <ranges>

#include "coordinator/client/analysis/wording.h"

namespace trainbench::analysis {
namespace {

constexpr size_t kMostListed = 4;

std::string Listed(const CaseList& cases, const CaseIds& ids) {
  Words names;
  for (const CaseRow* row : cases | std::views::take(kMostListed)) names.push_back(ids.Of(row));
  return Join(names, ", ") +
         (cases.size() > kMostListed ? Concat(" and ", cases.size() - kMostListed, " more") : "");
}

std::string PeakText(const CaseList& alike) {
  const auto of_device = [](const CaseRow* row) { return *row->peak_flops_per_s / row->ranks; };
  const auto [least, most] = std::ranges::minmax(alike | std::views::transform(of_device));
  const double unit = least < 1e12 ? 1e9 : 1e12;
  const std::string low = FormatNumber(least / unit), high = FormatNumber(most / unit);
  const std::string& source = *alike[0]->peak_source;
  return Concat(source == "data sheet" ? "the data sheet's dense peak"
                : source == "measured"
                    ? "a measured peak"
                    : "a peak that is partly measured and partly the data sheet's",
                ", ", low, low == high ? "" : " to " + high, unit == 1e9 ? " GFLOP/s" : " TFLOP/s",
                HasSeveralRanks(alike) ? " per device" : "");
}

}  // namespace

Words MfuNotes(const CaseList& cases) {
  const CaseIds ids(cases);
  const std::vector<CaseList> sources = GroupBy(Where(cases, &CaseRow::mfu), &CaseRow::peak_source);
  Words notes;
  for (const CaseList& alike : sources) {
    notes.push_back(Concat("MFU", sources.size() > 1 ? " of " + Listed(alike, ids) : "",
                           " is a share of ", PeakText(alike), "."));
  }
  // It is missed beside others that have one, and wherever tokens are counted.
  const auto is_missed = [&](const CaseRow& row) {
    return !row.mfu && row.mfu_missing_reason &&
           (!sources.empty() || row.tokens_per_s || row.peak_flops_per_s);
  };
  const auto reasons = GroupBy(Where(cases, is_missed), &CaseRow::mfu_missing_reason);
  for (const CaseList& alike : reasons | std::views::take(kMostListed))
    notes.push_back(
        Concat("No MFU for ", Listed(alike, ids), ": ", alike[0]->mfu_missing_reason, "."));
  return notes;
}

}  // namespace trainbench::analysis
