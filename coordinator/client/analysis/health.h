#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/base/enum_names.h"
#include "coordinator/statistics/statistics.h"

// Finds the devices and links that are slower than they should be, or that compute wrongly.
namespace trainbench::analysis {

struct Thresholds {
  // A suspect is this far below its reference. Among peers, it is also so many scaled MADs below.
  double suspect = 0.10;
  double mads = 3.5;
  // It passes if the whole interval is less than `accuse` below. It is slow if further runs show it
  // slower by `accuse`, with the whole interval `beyond`.
  double accuse = 0.15;
  double beyond = 0.05;
};

// One test of one device, or of several nodes together.
struct Probe {
  // Probes of one kind should agree.
  std::string kind;
  // Devices of one node can show each other slow, but not healthy: they may share a fault.
  std::string node;
  // These are the rates of its first runs, and of those that were made to confirm.
  std::vector<double> first, further;
  // It is the best earlier campaign. A typical one would forgive a fault once it had lasted.
  std::optional<double> history;
  // It is the usual history of its kind, including members that are absent today.
  std::optional<double> kind_history;
  // An earlier check found it slow. Unless that was by a contract, it still owes that reference.
  bool is_convicted = false;
  std::optional<double> owed;
  // A contract sets these: the least rate, and the largest share by which it may trail its peers.
  std::optional<double> floor, spread;
};

enum class Basis : uint8_t { kPeers, kHistory, kKindHistory, kContract };
inline constexpr std::array kBasisNames = {"peers", "history", "kind's history", "contract"};
constexpr NameList Names(Basis /*any*/) { return kBasisNames; }

// They are in order of severity.
enum class Outcome : uint8_t { kPass, kOpen, kFail };

struct Trial {
  Basis against = {};
  double reference = 0;
  Estimate ratio;
  Outcome outcome = Outcome::kOpen;
};

struct Ruling {
  // It is of the further runs if the first could not tell, since those were picked for being low.
  Estimate level;
  bool by_further_runs = false;
  bool was_suspect = false;
  // There is one for each reference that proves something.
  std::vector<Trial> trials;
  std::optional<Trial> spread;
  // Further runs are made beside this typical peer.
  std::optional<size_t> companion;

  // Returns the first of the worst trials, or null if there is nothing to compare with.
  const Trial* Decisive() const;
};

// Returns one for each probe.
std::vector<Ruling> Judge(const std::vector<Probe>& probes, const Thresholds& thresholds);
// Returns the probes that need further runs, and their companions.
std::set<size_t> Undecided(const std::vector<Ruling>& rulings);

// The batches of further runs double, since each look at the interval is a chance to err.
inline uint32_t NextBatch(uint32_t done) { return std::clamp<uint32_t>(done, 5, 40); }
// This many further runs end a check that has no deadline.
inline constexpr uint32_t kMostFurtherRuns = 40;

// Returns the median of the levels that are not far below the upper quartile, so that a slow half
// sets no standard. Among fewer than five, it returns the best.
double UsualOf(std::vector<double> levels);

// Returns the checksum that more than half of these agree with, to within rounding.
std::optional<double> AgreedChecksum(const std::vector<double>& checksums);
bool SameChecksum(double a, double b);

}  // namespace trainbench::analysis
