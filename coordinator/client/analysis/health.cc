#include "coordinator/client/analysis/health.h"

#include <cmath>
#include <map>

#include "common/base/ranges.h"

namespace trainbench::analysis {
namespace {

using enum Outcome;

// With fewer, a median and its spread say too little.
constexpr size_t kFewestForMedian = 5;
// With fewer further runs, only a whole interval below the tolerance convicts. Some of a large
// fleet's tests would otherwise be convicted by chance.
constexpr size_t kRunsForCloseCalls = 20;

Estimate Over(const Estimate& level, double reference) {
  if (!level.interval) return {level.value / reference};
  return {level.value / reference,
          Interval{level.interval->low / reference, level.interval->high / reference}};
}

Outcome AgainstFloor(const Estimate& ratio, double floor) {
  if (!ratio.interval) return kOpen;
  return ratio.interval->low > floor ? kPass : ratio.interval->high < floor ? kFail : kOpen;
}

// Judges the probes of one kind. Its indices count among those.
class KindJudge {
 public:
  KindJudge(std::vector<const Probe*> probes, const Thresholds& thresholds)
      : probes_(std::move(probes)), thresholds_(thresholds) {
    double squares = 0;
    int with_history = 0, fallen = 0;
    for (const Probe* probe : probes_) {
      const LogSample& sample = samples_.emplace_back(SummariseLogs(probe->first));
      levels_.push_back(std::exp(sample.mean));
      squares += sample.deviation * sample.deviation * (sample.count - 1);
      freedom_ += sample.count - 1;
      const std::optional<double> earlier = std::max(probe->history, probe->owed);
      with_history += earlier.has_value();
      fallen += earlier && IsBelow(levels_.back(), *earlier);
    }
    if (freedom_ > 0) {
      noise_ = std::sqrt(squares / freedom_);
      quantile_ = Margin(1, freedom_);
    }
    has_fallen_ = fallen > 0 && 2 * fallen >= with_history;
    ChoosePeers();
  }

  std::vector<Ruling> Rule() const {
    std::vector<Ruling> rulings;
    rulings.reserve(probes_.size());
    for (size_t i = 0; i < probes_.size(); ++i) rulings.push_back(Rule(i));
    const std::vector<size_t> sound = Filtered(peers_, [&](size_t peer) {
      const Trial* worst = rulings[peer].Decisive();
      return worst == nullptr || worst->outcome == kPass;
    });
    // To be as fast as a peer that has not passed itself proves nothing.
    for (size_t i = 0; i < rulings.size(); ++i) {
      if (HasOtherNode(sound, i)) continue;
      std::erase_if(rulings[i].trials, [](const Trial& trial) {
        return trial.against == Basis::kPeers && trial.outcome == kPass;
      });
    }
    return rulings;
  }

 private:
  bool IsBelow(double level, double reference) const {
    return level < (1 - thresholds_.suspect) * reference;
  }
  bool HasOtherNode(const std::vector<size_t>& some, size_t i) const {
    return std::ranges::any_of(some,
                               [&](size_t it) { return probes_[it]->node != probes_[i]->node; });
  }
  bool HasMedian() const { return peers_.size() >= kFewestForMedian; }

  // Once the kind has slowed down, or where there is no peer, a node that is new or was always slow
  // is held to what its kind used to reach.
  std::optional<double> HistoryOf(const Probe& probe, bool has_peer) const {
    return std::max(
        {probe.history, probe.owed, has_fallen_ || !has_peer ? probe.kind_history : std::nullopt});
  }

  // The peers are the probes that nothing else speaks against, the most typical first.
  void ChoosePeers() {
    for (size_t i = 0; i < probes_.size(); ++i) {
      const std::optional<double> history = HistoryOf(*probes_[i], /*has_peer=*/true);
      if (!probes_[i]->is_convicted && !(history && IsBelow(levels_[i], *history)))
        peers_.push_back(i);
    }
    if (peers_.empty()) return;
    const std::vector<double> levels = Mapped(peers_, [&](size_t i) { return levels_[i]; });
    usual_ = UsualOf(levels);
    if (HasMedian()) mad_ = ScaledMad(levels);
    std::ranges::stable_sort(peers_, {}, [&](size_t i) { return std::abs(levels_[i] - usual_); });
  }

  // Two runs say little of their own noise, so it is taken to be at least that of the kind.
  Estimate FirstLevel(size_t i, std::optional<size_t> beside = std::nullopt) const {
    if (freedom_ == 0) return {levels_[i]};
    const double share = 1.0 / samples_[i].count + (beside ? 1.0 / samples_[*beside].count : 0);
    const double factor =
        std::exp(quantile_ * std::max(noise_, samples_[i].deviation) * std::sqrt(share));
    return {levels_[i], Interval{levels_[i] / factor, levels_[i] * factor}};
  }

  // Returns the trials of the first runs, without their outcomes.
  Ruling Screen(size_t i) const {
    const Probe& probe = *probes_[i];
    Ruling ruling{FirstLevel(i)};
    const auto peer = std::ranges::find_if(peers_, [&](size_t other) { return other != i; });
    if (peer != peers_.end()) {
      ruling.companion = *peer;
      const double usual = HasMedian() ? usual_ : levels_[*peer];
      const Estimate level = HasMedian() ? ruling.level : FirstLevel(i, *peer);
      ruling.trials.push_back({Basis::kPeers, usual, Over(level, usual)});
      if (probe.spread) ruling.spread = ruling.trials.back();
      ruling.was_suspect =
          IsBelow(levels_[i], usual) && levels_[i] < usual - thresholds_.mads * mad_;
    }
    if (const auto history = HistoryOf(probe, HasOtherNode(peers_, i))) {
      ruling.trials.push_back({history == probe.history ? Basis::kHistory : Basis::kKindHistory,
                               *history, Over(ruling.level, *history)});
      ruling.was_suspect |= IsBelow(levels_[i], *history);
    }
    if (probe.floor)
      ruling.trials.push_back({Basis::kContract, *probe.floor, Over(ruling.level, *probe.floor)});
    return ruling;
  }

  void Decide(const Probe& probe, Ruling& ruling) const {
    const double tolerance =
        ruling.was_suspect ? thresholds_.accuse : std::max(thresholds_.accuse, thresholds_.suspect);
    const double beyond = probe.further.size() < kRunsForCloseCalls
                              ? std::max(thresholds_.beyond, tolerance)
                              : thresholds_.beyond;
    for (Trial& trial : ruling.trials) {
      const auto& [value, interval] = trial.ratio;
      if (trial.against == Basis::kContract) {
        trial.outcome = AgainstFloor(trial.ratio, 1);
      } else if (interval && value <= 1 - tolerance && interval->high < 1 - beyond) {
        trial.outcome = kFail;
      } else {
        trial.outcome = interval && interval->low >= 1 - tolerance ? kPass : kOpen;
      }
    }
    if (ruling.spread)
      ruling.spread->outcome = AgainstFloor(ruling.spread->ratio, 1 - *probe.spread);
  }

  // The first runs convict nothing, and clear no suspect. Returns whether they settle the probe.
  static bool KeepOnlyPasses(Ruling& ruling, double suspect) {
    bool settled = true;
    const auto keep = [&](Trial& trial, bool is_low) {
      if (trial.outcome == kPass && !is_low) return;
      trial.outcome = kOpen;
      settled = false;
    };
    for (Trial& trial : ruling.trials) {
      keep(trial, ruling.was_suspect && trial.against != Basis::kContract &&
                      trial.ratio.value < 1 - suspect);
    }
    if (ruling.spread) keep(*ruling.spread, false);
    return settled;
  }

  Ruling Rule(size_t i) const {
    const Probe& probe = *probes_[i];
    Ruling ruling = Screen(i);
    Decide(probe, ruling);
    if (KeepOnlyPasses(ruling, thresholds_.suspect) || probe.further.size() < 2) return ruling;
    const LogSample further = SummariseLogs(probe.further);
    ruling.level = Level(further);
    ruling.by_further_runs = true;
    for (Trial& trial : ruling.trials) trial.ratio = Over(ruling.level, trial.reference);
    if (ruling.spread) ruling.spread = ruling.trials.front();
    if (ruling.companion && probes_[*ruling.companion]->further.size() > 1) {
      const LogSample beside = SummariseLogs(probes_[*ruling.companion]->further);
      ruling.trials.front() = {Basis::kPeers, std::exp(beside.mean), Ratio(further, beside)};
      // A contract's spread is about the median, from which any one peer differs.
      if (ruling.spread && !HasMedian()) ruling.spread = ruling.trials.front();
    }
    Decide(probe, ruling);
    return ruling;
  }

  std::vector<const Probe*> probes_;
  Thresholds thresholds_;
  std::vector<LogSample> samples_;
  std::vector<double> levels_;
  double freedom_ = 0, noise_ = 0, quantile_ = 0;
  bool has_fallen_ = false;
  std::vector<size_t> peers_;
  double usual_ = 0, mad_ = 0;
};

}  // namespace

const Trial* Ruling::Decisive() const {
  return trials.empty() ? nullptr : &*std::ranges::max_element(trials, {}, &Trial::outcome);
}

std::vector<Ruling> Judge(const std::vector<Probe>& probes, const Thresholds& thresholds) {
  std::map<std::string, std::vector<size_t>> kinds;
  for (size_t i = 0; i < probes.size(); ++i) kinds[probes[i].kind].push_back(i);
  std::vector<Ruling> rulings(probes.size());
  for (const auto& [kind, members] : kinds) {
    std::vector<Ruling> own =
        KindJudge(Mapped(members, [&](size_t i) { return &probes[i]; }), thresholds).Rule();
    for (size_t i = 0; i < members.size(); ++i) {
      if (own[i].companion) own[i].companion = members[*own[i].companion];
      rulings[members[i]] = std::move(own[i]);
    }
  }
  return rulings;
}

std::set<size_t> Undecided(const std::vector<Ruling>& rulings) {
  std::set<size_t> open;
  for (size_t i = 0; i < rulings.size(); ++i) {
    const Ruling& ruling = rulings[i];
    const Trial* worst = ruling.Decisive();
    const Outcome outcome = std::max(worst != nullptr ? worst->outcome : kPass,
                                     ruling.spread ? ruling.spread->outcome : kPass);
    if (outcome != kOpen) continue;
    open.insert(i);
    if (ruling.companion) open.insert(*ruling.companion);
  }
  return open;
}

double UsualOf(std::vector<double> levels) {
  std::ranges::sort(levels);
  if (levels.size() < kFewestForMedian) return levels.back();
  const double least = 0.85 * levels[levels.size() * 3 / 4];
  return Median({std::ranges::lower_bound(levels, least), levels.end()});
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
