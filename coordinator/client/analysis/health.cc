#include "coordinator/client/analysis/health.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace trainbench::analysis {
namespace {

// With fewer, a median and its spread say too little.
constexpr size_t kFewestForMedian = 5;

double LevelOf(const Probe& probe) { return Level(SummariseLogs(probe.values)).value; }

double UsualOf(const std::vector<double>& levels) {
  return levels.size() < kFewestForMedian ? std::ranges::max(levels) : Median(levels);
}

// Once a member has slowed down, being as fast as the others proves nothing. A node that is new, or
// was always slow, is then held to what its kind used to reach.
std::optional<double> HistoryOfKind(const std::vector<Probe>& probes,
                                    const std::vector<size_t>& members, double suspect) {
  std::vector<double> earlier;
  bool has_fallen = false;
  for (const size_t member : members) {
    const Probe& probe = probes[member];
    if (!probe.history) continue;
    earlier.push_back(*probe.history);
    has_fallen |= LevelOf(probe) < (1 - suspect) * *probe.history;
  }
  return has_fallen ? std::optional(UsualOf(earlier)) : std::nullopt;
}

void ScreenKind(const std::vector<Probe>& probes, const std::vector<size_t>& members,
                const Thresholds& thresholds, std::vector<Screening>& screenings) {
  std::vector<double> levels(members.size());
  std::ranges::transform(members, levels.begin(), [&](size_t i) { return LevelOf(probes[i]); });
  const double usual = UsualOf(levels);
  const double spread = levels.size() < kFewestForMedian ? 0 : ScaledMad(levels);
  const std::optional<double> of_kind = HistoryOfKind(probes, members, thresholds.suspect);
  std::optional<size_t> typical;
  for (size_t i = 0; i < members.size(); ++i) {
    const Probe& probe = probes[members[i]];
    const auto is_below = [&](double other) {
      return levels[i] < (1 - thresholds.suspect) * other;
    };
    const std::optional<double> history = std::max(probe.history, of_kind);
    Screening& screening = screenings[members[i]] = {
        .usual = usual,
        .history = history,
        .has_peers = levels.size() > 1,
        .below_kind = is_below(usual) && levels[i] < usual - thresholds.mads * spread,
        .below_history = history && is_below(*history),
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
  if (screening.below_history) {
    const bool is_own = screening.history == suspect.history;
    trials.push_back(
        judge({*screening.history}, is_own ? "its own history" : "its kind's history"));
  }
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
