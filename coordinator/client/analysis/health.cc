#include "coordinator/client/analysis/health.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace trainbench::analysis {
namespace {

// With fewer, a median and its spread say too little.
constexpr size_t kFewestForMedian = 5;

double LevelOf(const Probe& probe) { return Level(SummariseLogs(probe.values)).value; }

void ScreenKind(const std::vector<Probe>& probes, const std::vector<size_t>& members,
                const Thresholds& thresholds, std::vector<Screening>& screenings) {
  std::vector<double> levels(members.size());
  std::ranges::transform(members, levels.begin(), [&](size_t i) { return LevelOf(probes[i]); });
  const bool few = levels.size() < kFewestForMedian;
  const double usual = few ? std::ranges::max(levels) : Median(levels);
  const double spread = few ? 0 : ScaledMad(levels);
  std::optional<size_t> typical;
  for (size_t i = 0; i < members.size(); ++i) {
    const Probe& probe = probes[members[i]];
    const auto is_below = [&](double other) {
      return levels[i] < (1 - thresholds.suspect) * other;
    };
    Screening& screening = screenings[members[i]] = {
        .usual = usual,
        .has_peers = levels.size() > 1,
        .below_kind = is_below(usual) && levels[i] < usual - thresholds.mads * spread,
        .below_history = probe.history && is_below(*probe.history),
        .below_expected = probe.expected && is_below(*probe.expected)};
    if (screening.IsSuspect()) continue;
    if (!typical || std::abs(levels[i] - usual) < std::abs(levels[*typical] - usual)) typical = i;
  }
  for (const size_t member : members) {
    if (typical && screenings[member].IsSuspect()) screenings[member].healthy = members[*typical];
  }
}

// A single figure has no spread of its own.
Estimate Against(const std::vector<double>& values, const std::vector<double>& others) {
  if (others.size() > 1) return Ratio(SummariseLogs(values), SummariseLogs(others));
  LogSample sample = SummariseLogs(values);
  sample.mean -= std::log(others.front());
  return Level(sample);
}

}  // namespace

std::vector<Screening> Screen(const std::vector<Probe>& probes, const Thresholds& thresholds) {
  std::map<std::string, std::vector<size_t>> kinds;
  for (size_t i = 0; i < probes.size(); ++i) kinds[probes[i].kind].push_back(i);
  std::vector<Screening> screenings(probes.size());
  for (const auto& [kind, members] : kinds) ScreenKind(probes, members, thresholds, screenings);
  return screenings;
}

Trial Confirm(const Probe& suspect, const Screening& screening, const std::vector<double>& further,
              const std::vector<double>& healthy, const Thresholds& thresholds) {
  const auto judge = [&](const std::vector<double>& others, const char* against) {
    const Estimate ratio = Against(further, others);
    const bool accused = ratio.value <= 1 - thresholds.accuse && ratio.interval &&
                         ratio.interval->high < 1 - thresholds.beyond;
    return Trial{accused, ratio, against};
  };
  std::vector<Trial> trials;
  if (!healthy.empty()) trials.push_back(judge(healthy, "a healthy one"));
  if (healthy.empty() && screening.below_history)
    trials.push_back(judge({*suspect.history}, "its own history"));
  if (screening.below_expected) trials.push_back(judge({*suspect.expected}, "the expected figure"));
  if (trials.empty()) return judge({screening.usual}, "the others' first runs");
  return *std::ranges::max_element(trials, {}, &Trial::accused);
}

// Sound devices agree to 1e-7 after a few dozen steps of SGD.
bool SameChecksum(double a, double b) { return std::abs(a - b) <= 2e-6 * std::abs(b); }

std::optional<double> AgreedChecksum(const std::vector<double>& checksums) {
  if (checksums.empty()) return std::nullopt;
  const double median = Median(checksums);
  const auto agrees = [&](double checksum) { return SameChecksum(checksum, median); };
  if (2 * std::ranges::count_if(checksums, agrees) <= std::ssize(checksums)) return std::nullopt;
  return median;
}

}  // namespace trainbench::analysis
